<?xml version="1.0"?>
<!--
  Lynxmotion AL5B. At zero the upper arm is vertical and the forearm and hand point along +x.
  Angles follow pulse = 1500 - 10.41 * degrees: a positive shoulder leans forward, and a positive
  elbow opens. The directions of the base and the wrist are assumed.

  From Lynxmotion's published code: base height, upper arm and forearm lengths, joint limits.
  From servo data sheets, at 6 V: speeds (only the shoulder's was checked).
  Estimated: the 85 mm from wrist to gripper tip, masses, inertias, damping and torques.
  The gripper is modelled as closed and rigid.
-->
<robot name="al5b">
  <material name="black"><color rgba="0.2 0.2 0.22 1"/></material>
  <material name="metal"><color rgba="0.65 0.68 0.72 1"/></material>
  <material name="orange"><color rgba="0.95 0.45 0.1 1"/></material>

  <link name="pedestal">
    <inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.022"/><geometry><cylinder radius="0.048" length="0.044"/></geometry><material name="black"/></visual>
  </link>
  <link name="turret">
    <inertial><origin xyz="0 0 0.018"/><mass value="0.16"/><inertia ixx="9e-5" iyy="7e-5" izz="1.2e-4" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.018"/><geometry><box size="0.035 0.06 0.036"/></geometry><material name="black"/></visual>
  </link>
  <link name="upper_arm">
    <inertial><origin xyz="0 0 0.085"/><mass value="0.1"/><inertia ixx="1.8e-4" iyy="1.7e-4" izz="3e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.0603"/><geometry><box size="0.025 0.05 0.135"/></geometry><material name="metal"/></visual>
  </link>
  <link name="forearm">
    <inertial><origin xyz="0.085 0 0"/><mass value="0.085"/><inertia ixx="2e-5" iyy="1.6e-4" izz="1.7e-4" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.0635 0 0"/><geometry><box size="0.14 0.036 0.02"/></geometry><material name="black"/></visual>
  </link>
  <link name="hand">
    <inertial><origin xyz="0.04 0 0"/><mass value="0.08"/><inertia ixx="2e-5" iyy="5e-5" izz="6e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.025 0 0"/><geometry><box size="0.05 0.042 0.024"/></geometry><material name="metal"/></visual>
    <visual><origin xyz="0.0675 0 0"/><geometry><box size="0.035 0.012 0.008"/></geometry><material name="orange"/></visual>
  </link>
  <link name="tip">
    <inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>

  <joint name="base" type="revolute">
    <parent link="pedestal"/><child link="turret"/><origin xyz="0 0 0.044"/><axis xyz="0 0 1"/>
    <limit lower="-1.5708" upper="1.5708" effort="0.4" velocity="6.54"/><dynamics damping="0.002"/>
  </joint>
  <joint name="shoulder" type="revolute">
    <parent link="turret"/><child link="upper_arm"/><origin xyz="0 0 0.025"/><axis xyz="0 1 0"/>
    <limit lower="-1.3614" upper="1.5708" effort="1.3" velocity="4.55"/><dynamics damping="0.002"/>
  </joint>
  <joint name="elbow" type="revolute">
    <parent link="upper_arm"/><child link="forearm"/><origin xyz="0 0 0.1207"/><axis xyz="0 -1 0"/>
    <limit lower="-1.2392" upper="0.7854" effort="0.94" velocity="5.24"/><dynamics damping="0.002"/>
  </joint>
  <joint name="wrist" type="revolute">
    <parent link="forearm"/><child link="hand"/><origin xyz="0.127 0 0"/><axis xyz="0 -1 0"/>
    <limit lower="-1.5708" upper="1.5708" effort="0.4" velocity="6.54"/><dynamics damping="0.002"/>
  </joint>
  <joint name="tip_mount" type="fixed">
    <parent link="hand"/><child link="tip"/><origin xyz="0.085 0 0"/>
  </joint>
</robot>
