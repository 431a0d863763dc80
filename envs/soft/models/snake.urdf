<?xml version="1.0"?>
<!-- A snake of six 10 cm links that lies along -x from its head. Its joints bend sideways. -->
<robot name="snake">
  <link name="head">
    <inertial><origin xyz="0 0 0"/><mass value="0.08"/><inertia ixx="2e-5" iyy="7e-5" izz="8e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="0 0 0"/><geometry><box size="0.02 0.05 0.04"/></geometry></collision>
    <visual><origin xyz="0 0 0"/><geometry><box size="0.095 0.04 0.035"/></geometry><material name="head"><color rgba="0.25 0.25 0.25 1"/></material></visual>
  </link>
  <link name="body_1">
    <inertial><origin xyz="-0.05 0 0"/><mass value="0.08"/><inertia ixx="2e-5" iyy="7e-5" izz="8e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="-0.05 0 0"/><geometry><box size="0.02 0.05 0.04"/></geometry></collision>
    <visual><origin xyz="-0.05 0 0"/><geometry><box size="0.095 0.04 0.035"/></geometry><material name="body_1"><color rgba="0.92 0.51 0.27 1"/></material></visual>
  </link>
  <joint name="bend_1" type="revolute">
    <parent link="head"/><child link="body_1"/><origin xyz="-0.05 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.3" upper="1.3" effort="0.6" velocity="8"/>
  </joint>
  <link name="body_2">
    <inertial><origin xyz="-0.05 0 0"/><mass value="0.08"/><inertia ixx="2e-5" iyy="7e-5" izz="8e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="-0.05 0 0"/><geometry><box size="0.02 0.05 0.04"/></geometry></collision>
    <visual><origin xyz="-0.05 0 0"/><geometry><box size="0.095 0.04 0.035"/></geometry><material name="body_2"><color rgba="0.27 0.55 0.84 1"/></material></visual>
  </link>
  <joint name="bend_2" type="revolute">
    <parent link="body_1"/><child link="body_2"/><origin xyz="-0.1 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.3" upper="1.3" effort="0.6" velocity="8"/>
  </joint>
  <link name="body_3">
    <inertial><origin xyz="-0.05 0 0"/><mass value="0.08"/><inertia ixx="2e-5" iyy="7e-5" izz="8e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="-0.05 0 0"/><geometry><box size="0.02 0.05 0.04"/></geometry></collision>
    <visual><origin xyz="-0.05 0 0"/><geometry><box size="0.095 0.04 0.035"/></geometry><material name="body_3"><color rgba="0.92 0.51 0.27 1"/></material></visual>
  </link>
  <joint name="bend_3" type="revolute">
    <parent link="body_2"/><child link="body_3"/><origin xyz="-0.1 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.3" upper="1.3" effort="0.6" velocity="8"/>
  </joint>
  <link name="body_4">
    <inertial><origin xyz="-0.05 0 0"/><mass value="0.08"/><inertia ixx="2e-5" iyy="7e-5" izz="8e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="-0.05 0 0"/><geometry><box size="0.02 0.05 0.04"/></geometry></collision>
    <visual><origin xyz="-0.05 0 0"/><geometry><box size="0.095 0.04 0.035"/></geometry><material name="body_4"><color rgba="0.27 0.55 0.84 1"/></material></visual>
  </link>
  <joint name="bend_4" type="revolute">
    <parent link="body_3"/><child link="body_4"/><origin xyz="-0.1 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.3" upper="1.3" effort="0.6" velocity="8"/>
  </joint>
  <link name="body_5">
    <inertial><origin xyz="-0.05 0 0"/><mass value="0.08"/><inertia ixx="2e-5" iyy="7e-5" izz="8e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <collision><origin xyz="-0.05 0 0"/><geometry><box size="0.02 0.05 0.04"/></geometry></collision>
    <visual><origin xyz="-0.05 0 0"/><geometry><box size="0.095 0.04 0.035"/></geometry><material name="body_5"><color rgba="0.92 0.51 0.27 1"/></material></visual>
  </link>
  <joint name="bend_5" type="revolute">
    <parent link="body_4"/><child link="body_5"/><origin xyz="-0.1 0 0"/><axis xyz="0 0 1"/>
    <limit lower="-1.3" upper="1.3" effort="0.6" velocity="8"/>
  </joint>
</robot>
