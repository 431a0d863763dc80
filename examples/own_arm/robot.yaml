# With real servos, `port` is their serial device, and `rollyard robot calibrate` writes the rest.
name: pointer
model: dynamixel
port: emulated
urdf: pointer.urdf
tip: point
joints: {pan: 1, tilt: 2}
park: {tilt: 0.9}
calibration:
  joints: {pan: {zero: 0}, tilt: {zero: 0}}
