<?xml version="1.0"?>
<!-- A pan-tilt pointer of two Dynamixel servos, on a 15 cm post. -->
<robot name="pointer">
  <link name="post">
    <inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.075"/><geometry><cylinder radius="0.015" length="0.15"/></geometry></visual>
  </link>
  <link name="head">
    <inertial><origin xyz="0 0 0.02"/><mass value="0.07"/><inertia ixx="2e-5" iyy="2e-5" izz="2e-5" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0 0 0.02"/><geometry><box size="0.03 0.035 0.045"/></geometry></visual>
  </link>
  <link name="rod">
    <inertial><origin xyz="0.08 0 0"/><mass value="0.05"/><inertia ixx="2e-6" iyy="1e-4" izz="1e-4" ixy="0" ixz="0" iyz="0"/></inertial>
    <visual><origin xyz="0.08 0 0"/><geometry><box size="0.16 0.012 0.012"/></geometry></visual>
  </link>
  <link name="point">
    <inertial><mass value="0"/><inertia ixx="0" iyy="0" izz="0" ixy="0" ixz="0" iyz="0"/></inertial>
  </link>
  <joint name="pan" type="revolute">
    <parent link="post"/><child link="head"/><origin xyz="0 0 0.15"/><axis xyz="0 0 1"/>
    <limit lower="-1.5" upper="1.5" effort="1.4" velocity="5"/>
  </joint>
  <joint name="tilt" type="revolute">
    <parent link="head"/><child link="rod"/><origin xyz="0 0 0.04"/><axis xyz="0 1 0"/>
    <limit lower="-1" upper="1" effort="1.4" velocity="5"/>
  </joint>
  <joint name="end" type="fixed">
    <parent link="rod"/><child link="point"/><origin xyz="0.16 0 0"/>
  </joint>
</robot>
