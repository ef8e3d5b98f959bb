"""LIBERO's arm controller and physics loop, without robosuite's bookkeeping.

robosuite solves the dynamics three times for each 2 ms of physics. Splitting MuJoCo's step around
the controller gives the same torques from one solution.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Doubles = NDArray[np.float64]

POSTURE_STIFFNESS = 10.0
"""robosuite's pull towards the first joint angles, in the null space of the hand's motion."""


def advance(env: Any, action: Doubles) -> None:
    """What `env.step(action)` does to the simulation, up to the solver's tolerance."""
    import mujoco

    robot, model, data = env.robots[0], env.sim.model._model, env.sim.data._data
    robot.controller.update(force=True)
    robot.controller.set_goal(action[:-1])
    arm = _OperationalSpace(robot, model, data)
    motors, controls = np.array(robot._ref_joint_actuator_indexes), data.ctrl
    fingers = np.array([model.actuator(name).id for name in robot.gripper.actuators])
    ticks = int(env.control_timestep / env.model_timestep)
    for targets in _finger_targets(
        robot.gripper, model.actuator_ctrlrange[fingers], action[-1], ticks
    ):
        mujoco.mj_step1(model, data)
        controls[motors], controls[fingers] = arm.torques(), targets
        mujoco.mj_step2(model, data)
    env._post_process()


def _finger_targets(gripper: Any, limits: Doubles, command: float, ticks: int) -> Doubles:
    """Tick × finger. The fingers move at one speed, whatever the size of the command."""
    travel = np.outer(np.arange(1, ticks + 1), (-1, 1)) * gripper.speed * np.sign(command)
    shares = np.clip(gripper.current_action + travel, -1, 1)
    gripper.current_action = shares[-1]
    return np.array(limits.mean(axis=1) + np.ptp(limits, axis=1) / 2 * shares)


class _OperationalSpace:
    """robosuite's OSC_POSE law towards one goal, with position and orientation uncoupled."""

    def __init__(self, robot: Any, model: Any, data: Any) -> None:
        import mujoco

        self._mujoco, self._model, self._data = mujoco, model, data
        self._goal, self._site = robot.controller, robot.eef_site_id
        self._limits = robot.torque_limits
        self._jacobians, self._masses = np.empty((6, model.nv)), np.empty((model.nv, model.nv))
        # All of these are views, which follow the simulation. The arm's joints come first.
        joints = slice(len(robot.robot_joints))
        self._jacobian, self._mass = self._jacobians[:, joints], self._masses[joints, joints]
        self._angles, self._speeds = data.qpos[joints], data.qvel[joints]
        self._gravity = data.qfrc_bias[joints]
        self._position = data.site_xpos[self._site]
        self._rotation = data.site_xmat[self._site].reshape(3, 3)

    def torques(self) -> Doubles:
        goal, jacobian, mass, whole = self._goal, self._jacobian, self._mass, self._jacobians
        self._mujoco.mj_jacSite(self._model, self._data, whole[:3], whole[3:], self._site)
        self._mujoco.mj_fullM(self._model, self._masses, self._data.qM)

        turn = goal.goal_ori @ self._rotation.T
        error = np.empty(6)
        error[:3] = goal.goal_pos - self._position
        error[3:] = (turn - turn.T)[(2, 0, 1), (1, 2, 0)] / 2
        wanted = goal.kp * error - goal.kd * (jacobian @ self._speeds)
        posture = POSTURE_STIFFNESS * (goal.initial_joint - self._angles)
        posture -= 2 * POSTURE_STIFFNESS**0.5 * self._speeds

        mobility = jacobian @ np.linalg.solve(mass, jacobian.T)
        leak = np.linalg.solve(mobility, jacobian @ posture)
        mobility[:3, 3:] = mobility[3:, :3] = 0
        wrench = np.linalg.solve(mobility, wanted)
        torques = (wrench - leak) @ jacobian + mass @ posture + self._gravity
        limited: Doubles = np.minimum(np.maximum(torques, self._limits[0]), self._limits[1])
        return limited
