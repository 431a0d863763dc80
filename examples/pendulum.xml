<mujoco model="pendulum">
  <option timestep="0.01"/>
  <visual><headlight ambient="0.5 0.5 0.5"/></visual>
  <worldbody>
    <camera pos="0 -1.5 0" xyaxes="1 0 0 0 0 1"/>
    <body name="pole">
      <joint name="hinge" axis="0 1 0" damping="0.01"/>
      <geom type="capsule" fromto="0 0 0 0 0 -0.4" size="0.025" mass="0.3" rgba="0.95 0.45 0.1 1"/>
    </body>
  </worldbody>
  <actuator>
    <motor name="hinge" joint="hinge" gear="0.4" ctrlrange="-1 1"/>
  </actuator>
</mujoco>
