# A MUTE testbed in the built-in tabletop world. `mute check --json` shows every key and default.
#
#   mute-node data generate --node node-1    (once for each node)
#   mute up                                  (and in another terminal: mute shell)

name: testbed
seed: 0
state_dir: state        # the ledger, the local nodes' stores and the logs
broker: embedded        # on loopback. For Mosquitto: {host: localhost, port: 1883}
backbone: minivla-nano

world:
  name: tabletop        # or libero, or your own robot: my_module:MyRobot
  # The backbone knows these eight. It has never seen `dock` or `charger`.
  tasks: [red, orange, yellow, green, cyan, blue, purple, pink]
  alpha: 0.3            # of the Dirichlet draw: the lower, the more the nodes' tasks differ

training:
  warmup_rounds: 6      # on demonstrations alone
  rollouts: 24          # a node and round, after that
  prefer_quick: 3       # quicker rollouts count for more. 0 turns that off

deletion:
  watch_rounds: 6       # of normal operation between an erasure and its audit
  deadline: 24 h        # an open request then gives up, and purges the data

nodes:                  # `mute up` starts those that have no `host`
  - name: node-1
  - name: node-2
  - name: node-3
  - name: node-4
    # board: orin-nano
    # power: {source: jtop, window: 15 min, duty_cycle: 50%, energy_per_window: 3 Wh}
