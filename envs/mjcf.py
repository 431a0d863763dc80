"""A `mujoco.batch` body for any MJCF model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco.batch import Batch

from ..tracking.errors import UserError, unknown
from .body import Array, Body, Linkage, Parameter, Readings

# Parameters that are one model field: the field, its unit and the objects that it runs over.
FIELDS = {
    "damping": ("dof_damping", "N m s/rad", "dof"),
    "joint_friction": ("dof_frictionloss", "N m", "dof"),
    "armature": ("dof_armature", "kg m^2", "dof"),
    "stiffness": ("jnt_stiffness", "N m/rad", "joint"),
    "fluid_density": ("opt.density", "kg/m^3", "all"),
    "fluid_viscosity": ("opt.viscosity", "Pa s", "all"),
}


def _load(path: Path) -> Any:
    if not path.is_file():
        raise UserError(f"the model file {path} does not exist")
    # MuJoCo would write its notes on deprecated attributes to a log in the current folder.
    handler = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        return mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        raise UserError(f"MuJoCo cannot load {path}: {error}") from None
    finally:
        mujoco.set_mju_user_warning(handler)


def _names(view: Callable[[int], Any], count: int) -> list[str]:
    return [view(index).name or str(index) for index in range(count)]


class MujocoBody(Body):
    """Copies of an MJCF model. A command is the vector of actuator controls.

    Readings: `position` (qpos), `velocity` (qvel), `sensors` if the model has any, and `tip` if a
    site is named.
    """

    def __init__(
        self,
        mjcf: Any,
        size: int = 1,
        *,
        substeps: int = 1,
        tip: str | None = None,
        noise: dict[str, float] | None = None,
    ) -> None:
        """`mjcf` is a file, or a compiled `mujoco.MjModel`."""
        self.model_files = (Path(mjcf).resolve(),) if isinstance(mjcf, str | Path) else ()
        self.model = model = _load(*self.model_files) if self.model_files else mjcf
        # By default MuJoCo hides a diverged simulation by resetting it in mid-episode.
        model.opt.disableflags |= mujoco.mjtDisableBit.mjDSBL_AUTORESET.value
        self.size, self.dt = size, model.opt.timestep * substeps
        self.noise, self._substeps = noise or {}, substeps
        # Workers are the unit of parallelism, so each batch keeps to one thread.
        self._batch = batch = Batch(model, size, nthread=1)
        self._control, self._wrench = batch.bind("ctrl"), batch.bind("xfrc_applied")
        self._views = {"position": batch.bind("qpos"), "velocity": batch.bind("qvel")}
        self._pushed = min(1, model.nbody - 1)
        if model.nsensor:
            self._views["sensors"] = batch.bind("sensordata")
        if tip is not None:
            if tip not in (sites := _names(model.site, model.nsite)):
                raise unknown("site", tip, sites)
            self._views["tip"] = batch.bind("site_xpos")[:, sites.index(tip)]
            self._pushed = model.site_bodyid[sites.index(tip)]
        # Sensors and sites lag the state by a substep unless they are computed once more.
        stage = "ACC" if model.nsensor else "POS" if tip else "NONE"
        self._stage = getattr(mujoco.mjtStage, f"mjSTAGE_{stage}").value
        self._linkage = Linkage(size, _names(model.actuator, model.nu))
        self.joints = _names(model.actuator, model.nu)
        self.parameters = self._describe()
        self._stale_constants = False
        self._renderer: Any = None

    def _describe(self) -> dict[str, Parameter]:
        model = self.model
        joints = _names(model.joint, model.njnt)
        single_axis = np.bincount(model.dof_jntid, minlength=model.njnt) == 1
        dofs = [
            joints[joint]
            if single_axis[joint]
            else f"{joints[joint]}{dof - model.jnt_dofadr[joint]}"
            for dof, joint in enumerate(model.dof_jntid)
        ]
        parts = {"joint": joints, "dof": dofs, "all": ["all"]}
        parameters = {
            "link_mass": Parameter.of(
                model.body_mass[1:], "kg", _names(model.body, model.nbody)[1:]
            ),
            "friction": Parameter.of(
                model.geom_friction[:, 0], "ratio", _names(model.geom, model.ngeom)
            ),
            "gravity": Parameter.of(-model.opt.gravity[2], "m/s^2"),
            "gain": Parameter.of(1, "ratio", _names(model.actuator, model.nu)),
            **self._linkage.parameters,
        }
        for name, (field, unit, over) in FIELDS.items():
            holder = model.opt if field.startswith("opt.") else model
            nominal = getattr(holder, field.removeprefix("opt."))
            parameters[name] = Parameter.of(nominal, unit, parts[over])
        return parameters

    def set(self, name: str, ids: Array, values: Array) -> None:
        model, field = self.model, self._batch.expand
        if name in self._linkage.parameters:
            self._linkage.set(name, ids, values)
        elif name == "link_mass":
            ratio = values / np.where(model.body_mass[1:] > 0, model.body_mass[1:], np.inf)
            field("body_mass")[ids, 1:] = model.body_mass[1:] * ratio
            field("body_inertia")[ids, 1:] = model.body_inertia[1:] * ratio[..., None]
        elif name == "friction":
            field("geom_friction")[ids, :, 0] = values
        elif name == "gravity":
            field("opt.gravity")[ids, 2] = -values[:, 0]
        elif name == "gain":
            # Scaling the bias too keeps a position servo's set point where it was.
            field("actuator_gainprm")[ids, :, :3] = (
                model.actuator_gainprm[:, :3] * values[..., None]
            )
            field("actuator_biasprm")[ids, :, :3] = (
                model.actuator_biasprm[:, :3] * values[..., None]
            )
        else:
            array = field(FIELDS[name][0])
            array[ids] = values.reshape(len(ids), *array.shape[1:])
        self._stale_constants |= name in ("link_mass", "armature")

    def reset(self, ids: Array, position: Array, velocity: Array | None = None) -> None:
        if self._stale_constants:
            self._batch.set_const(ids)
            self._stale_constants = False
        self._batch.reset(ids, stage=mujoco.mjtStage.mjSTAGE_NONE.value)
        self._views["position"][ids] = position
        self._views["velocity"][ids] = 0 if velocity is None else velocity
        self._linkage.reset(ids, 0.0)
        self._batch.forward(ids)

    def push(self, force: Array) -> None:
        self._wrench[:, self._pushed, :3] = force

    def step(self, command: Array, ids: Array | None = None) -> None:
        self._control[:] = self._linkage(command)
        self._batch.step(ids, self._substeps, self._stage)

    def read(self) -> Readings:
        return {name: view.copy() for name, view in self._views.items()}

    def render(self, marker: Array | None = None) -> Array:
        from gymnasium.envs.mujoco.mujoco_rendering import MujocoRenderer

        if self._renderer is None:
            camera = 0 if self.model.ncam else -1
            data = mujoco.MjData(self.model)
            self._renderer = MujocoRenderer(
                self.model, data, width=320, height=240, camera_id=camera
            )
            # Shadows and reflections cost ten times the rest on a machine without a GPU.
            self.model.light_castshadow[:] = self.model.mat_reflectance[:] = 0
            self.model.vis.quality.offsamples = 0
        mujoco.mj_forward(self.model, self._batch.get_data(0, self._renderer.data))
        if marker is not None and self._renderer.viewer:
            self._renderer.viewer.add_marker(
                pos=marker,
                size=np.full(3, self.model.stat.extent / 50),
                rgba=np.array([0.1, 0.7, 0.2, 1]),
                type=mujoco.mjtGeom.mjGEOM_SPHERE,
            )
        return np.array(self._renderer.render("rgb_array"))

    def close(self) -> None:
        if self._renderer is not None:
            self._renderer.close()
            self._renderer = None
