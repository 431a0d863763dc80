"""PyElastica and SoRoMoX on the scene of soft.py. Like peers.py, it runs in the peers' environment.

A scene is a rod that starts straight along x, and falls under gravity and a fixed tip force.
"""

import json
import os
import sys
import time
from functools import partial

import numpy as np

STABLE = 0.1
"""A larger error is taken for a step that is too long."""


def fastest(play, seconds):
    """Simulated seconds for each second of processor time, as the best of five."""
    times = []
    for _ in range(5):
        began = time.process_time()
        play()
        times.append(time.process_time() - began)
    return seconds / min(times)


def error(tips, reference, scene):
    """The tip's largest distance from the reference, as a share of the length."""
    distance = np.linalg.norm(np.subtract(tips, reference), axis=-1).max() / scene["length"]
    return float(np.nan_to_num(distance, nan=np.inf))


def _elastica(scene, elements, substeps, rods=1):
    """Returns a function that plays so many samples, and gives the first rod's tips."""
    import elastica as ea

    class Simulator(ea.BaseSystemCollection, ea.Constraints, ea.Forcing, ea.Damping):
        pass

    simulator, stepper, h = Simulator(), ea.PositionVerlet(), scene["dt"] / substeps
    (x, _, z), young = np.eye(3), scene["youngs_modulus"]
    moduli = {"youngs_modulus": young, "shear_modulus": young / (2 + 2 * scene["poisson_ratio"])}
    # The clamp stiffens half an element. Set into the wall by that much, the rod needs far fewer.
    inside = scene["length"] / (2 * elements - 1)
    sizes = scene["length"] + inside, scene["radius"], scene["density"]
    for _ in range(rods):
        rod = ea.CosseratRod.straight_rod(elements, -inside * x, x, z, *sizes, **moduli)
        simulator.append(rod)
        simulator.constrain(rod).using(
            ea.OneEndFixedBC, constrained_position_idx=(0,), constrained_director_idx=(0,)
        )
        simulator.add_forcing_to(rod).using(ea.GravityForces, -scene["gravity"] * z)
        force = np.array(scene["tip_force"], float)
        simulator.add_forcing_to(rod).using(ea.EndpointForces, 0 * x, force, ramp_up_time=1e-12)
        simulator.dampen(rod).using(
            ea.AnalyticalLinearDamper, uniform_damping_constant=scene["damping"], time_step=h
        )
    simulator.finalize()

    def play(samples=scene["samples"]):
        now, tips = 0.0, []
        for _ in range(samples):
            for _ in range(substeps):
                now = stepper.step(simulator, now, h)
            tips.append(rod.position_collection[:, -1].tolist())
            if not np.isfinite(tips[-1]).all():
                return np.full((samples, 3), np.nan)
        return tips

    return play


def _crossings(scene, elements):
    """How many elements a wave of stretch crosses in a sample: no longer step is stable."""
    speed = np.sqrt(scene["youngs_modulus"] / scene["density"])
    return scene["dt"] * speed * elements / scene["length"]


def elastica_reference(scene, elements):
    return _elastica(scene, elements, int(1.3 * _crossings(scene, elements)) + 1)()


def elastica(scene, reference, tolerance, batch):
    """The speeds with the fewest elements, and then the longest step, that keep the tolerance."""
    for elements in range(5, 100):
        least = int(_crossings(scene, elements))
        for substeps in range(least, 3 * least + 20):
            with np.errstate(all="ignore"):
                missed = error(_elastica(scene, elements, substeps)(), reference, scene)
            if missed < STABLE:
                break
        if missed < tolerance:
            break
    result = {"setting": f"{elements} elements", "substeps": substeps, "error": missed}
    for name, rods, samples in (("one", 1, 50), ("batch", batch, 10)):
        play = _elastica(scene, elements, substeps, rods)
        result[name] = fastest(lambda: play(samples), rods * samples * scene["dt"])  # noqa: B023
    return result


def soromox(scene, reference, batch, pieces, quadrature, strain):
    """With our pieces and the longest stable semi-implicit Euler step, whatever the error.

    A whole trajectory is one compiled call.
    """
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    import jax
    import jax.numpy as jnp

    jax.config.update("jax_enable_x64", True)
    from soromox.systems import PCS, LinkSpec, PCSStructure

    young, length = scene["youngs_modulus"], scene["length"]
    span, area = length / pieces, np.pi * scene["radius"] ** 2
    shear, inertia = young / (2 + 2 * scene["poisson_ratio"]), area * scene["radius"] ** 2 / 4
    across = scene["shear_factor"] * shear * area
    moduli = [2 * shear * inertia, young * inertia, young * inertia, young * area, across, across]
    link = LinkSpec.circular(
        length=span,
        radius=scene["radius"],
        density=scene["density"],
        reference_strain=[0, 0, 0, 1, 0, 0],
        stiffness=span * jnp.diag(jnp.array(moduli)),
    )
    robot = PCS.from_links(
        [link] * pieces,
        structure=PCSStructure(num_gauss_points=quadrature),
        gravity=jnp.array([0, 0, -scene["gravity"]]),
        base_pose=jnp.array([0, 0, 0, 1.0, 0, 0, 0]),
    )
    rest, force = jnp.zeros(6 * pieces), jnp.array(scene["tip_force"])

    def play(start, substeps, samples=scene["samples"]):
        h = scene["dt"] / substeps

        def step(_, state):
            q, rate = state
            load = force @ robot.jacobian(q, length)[3:]
            change = robot.forward_dynamics(0.0, jnp.concatenate(state), (None, load))
            rate += h * (change[len(q) :] - scene["damping"] * rate)
            return q + h * rate, rate

        def sample(state, _):
            state = jax.lax.fori_loop(0, substeps, step, state)
            return state, robot.forward_kinematics(state[0], length)[:3, 3]

        return jax.lax.scan(sample, (start, rest), length=samples)[1]

    one, many = jax.jit(play), jax.jit(jax.vmap(partial(play, samples=4), (0, None)))
    for substeps in range(int(_crossings(scene, pieces)), 200):
        if (missed := error(one(rest, substeps), reference, scene)) < STABLE:
            break
    seconds, starts = scene["samples"] * scene["dt"], jnp.tile(rest, (batch, 1))
    terms = jax.jit(lambda state: robot.dynamics_terms(*state))(jnp.array(strain))
    return {
        "setting": f"{pieces} pieces",
        "substeps": substeps,
        "error": missed,
        "one": fastest(lambda: one(rest, substeps).block_until_ready(), seconds),
        "batch": fastest(
            lambda: many(starts, substeps).block_until_ready(), batch * 4 * scene["dt"]
        ),
        "terms": [term.tolist() for term in terms],
    }


if __name__ == "__main__":
    print("\n" + json.dumps(globals()[sys.argv[1]](**json.loads(sys.argv[2]))))
