<?xml version="1.0"?>
<!--
  SO-101 follower arm. Zero is the middle of each joint's range, as LeRobot calibrates it: the
  upper arm is vertical, and the forearm and gripper point along +x.

  From so101_new_calib.urdf in TheRobotStudio/SO-ARM100 (Apache-2.0): names, joint origins and
  limits, masses, centres of mass and the diagonals of the inertias.
  Estimated: torques and speeds for an STS3215 at 7.4 V, damping, and the boxes that are drawn.
-->
<robot name="so101">
  <material name="print"><color rgba="0.95 0.78 0.15 1"/></material>
  <material name="servo"><color rgba="0.15 0.15 0.17 1"/></material>

  <link name="base_link">
    <inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.02 0 0.031"/><geometry><box size="0.085 0.07 0.062"/></geometry><material name="print"/></visual>
  </link>
  <link name="shoulder_link">
    <inertial><origin xyz="-0.0308 0 -0.0253"/><mass value="0.1"/><inertia ixx="8.4e-5" iyy="8.1e-5" izz="2.4e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="-0.022 0 -0.03"/><geometry><box size="0.045 0.04 0.06"/></geometry><material name="servo"/></visual>
  </link>
  <link name="upper_arm_link">
    <inertial><origin xyz="-0.0898 -0.0084 0.0184"/><mass value="0.103"/><inertia ixx="4.1e-5" iyy="1.47e-4" izz="1.42e-4" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="-0.056 0 0.018"/><geometry><box size="0.135 0.025 0.055"/></geometry><material name="print"/></visual>
    <visual><origin xyz="-0.1126 -0.0155 0.018"/><geometry><box size="0.025 0.045 0.035"/></geometry><material name="servo"/></visual>
  </link>
  <link name="lower_arm_link">
    <inertial><origin xyz="-0.0981 0.0032 0.0183"/><mass value="0.104"/><inertia ixx="2.9e-5" iyy="1.6e-4" izz="1.45e-4" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="-0.06 0.003 0.018"/><geometry><box size="0.14 0.025 0.05"/></geometry><material name="print"/></visual>
  </link>
  <link name="wrist_link">
    <inertial><origin xyz="0 -0.0386 0.0281"/><mass value="0.079"/><inertia ixx="3.7e-5" iyy="2.5e-5" izz="2.1e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 -0.028 0.02"/><geometry><box size="0.027 0.066 0.05"/></geometry><material name="servo"/></visual>
  </link>
  <link name="gripper_link">
    <inertial><origin xyz="0 0 -0.0252"/><mass value="0.087"/><inertia ixx="2.8e-5" iyy="4.3e-5" izz="3.5e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 -0.02"/><geometry><box size="0.055 0.04 0.04"/></geometry><material name="print"/></visual>
    <visual><origin xyz="-0.013 0 -0.069"/><geometry><box size="0.01 0.018 0.058"/></geometry><material name="print"/></visual>
  </link>
  <link name="moving_jaw_link">
    <inertial><origin xyz="-0.0016 -0.03 0.0193"/><mass value="0.012"/><inertia ixx="6.6e-6" iyy="1.9e-6" izz="5.3e-6" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="-0.004 -0.037 0.019"/><geometry><box size="0.01 0.08 0.018"/></geometry><material name="print"/></visual>
  </link>
  <link name="gripper_frame_link">
    <inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>

  <joint name="shoulder_pan" type="revolute">
    <parent link="base_link"/><child link="shoulder_link"/><origin xyz="0.0388353 0 0.0624" rpy="3.14159 0 -3.14159"/><axis xyz="0 0 1"/>
    <limit lower="-1.91986" upper="1.91986" effort="1.9" velocity="4.5"/><dynamics damping="0.002"/>
  </joint>
  <joint name="shoulder_lift" type="revolute">
    <parent link="shoulder_link"/><child link="upper_arm_link"/><origin xyz="-0.0303992 -0.0182778 -0.0542" rpy="-1.5708 -1.5708 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.74533" upper="1.74533" effort="1.9" velocity="4.5"/><dynamics damping="0.002"/>
  </joint>
  <joint name="elbow_flex" type="revolute">
    <parent link="upper_arm_link"/><child link="lower_arm_link"/><origin xyz="-0.11257 -0.028 0" rpy="0 0 1.5708"/><axis xyz="0 0 1"/>
    <limit lower="-1.69" upper="1.69" effort="1.9" velocity="4.5"/><dynamics damping="0.002"/>
  </joint>
  <joint name="wrist_flex" type="revolute">
    <parent link="lower_arm_link"/><child link="wrist_link"/><origin xyz="-0.1349 0.0052 0" rpy="0 0 -1.5708"/><axis xyz="0 0 1"/>
    <limit lower="-1.65806" upper="1.65806" effort="1.9" velocity="4.5"/><dynamics damping="0.002"/>
  </joint>
  <joint name="wrist_roll" type="revolute">
    <parent link="wrist_link"/><child link="gripper_link"/><origin xyz="0 -0.0611 0.0181" rpy="1.5708 0.0486795 3.14159"/><axis xyz="0 0 1"/>
    <limit lower="-2.74385" upper="2.84121" effort="1.9" velocity="4.5"/><dynamics damping="0.002"/>
  </joint>
  <joint name="gripper" type="revolute">
    <parent link="gripper_link"/><child link="moving_jaw_link"/><origin xyz="0.0202 0.0188 -0.0234" rpy="1.5708 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-0.174533" upper="1.74533" effort="1.9" velocity="4.5"/><dynamics damping="0.002"/>
  </joint>
  <joint name="gripper_frame_joint" type="fixed">
    <parent link="gripper_link"/><child link="gripper_frame_link"/><origin xyz="-0.0079 -0.000218 -0.0981274" rpy="0 3.14159 0"/>
  </joint>
</robot>
