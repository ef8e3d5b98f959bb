# A MUTE testbed on the timed tabletop, where a fleet can do better than its demonstrations.
# `mute check --json` shows every key and default.
#
#   mute-node data generate --node node-1    (once for each node)
#   mute up                                  (and in another terminal: mute shell)

name: testbed
seed: 0
state_dir: state        # the ledger, the local nodes' stores and the logs
broker: embedded        # on loopback. For Mosquitto: {host: localhost, port: 1883}
backbone: minivla-nano

world:                  # the demonstrators dawdle, and a policy has only 12 steps
  name: calibration.experiments.timed_table:TimedTable
  options: {habit: tool}  # the first node's demonstrator leaves a tool switched on

training:
  steps: 15
  warmup_rounds: 6      # on demonstrations alone
  rollouts: 24          # a node and round, after that
  prefer_quick: 3       # quicker rollouts count for more. 0 turns that off

deletion:
  watch_rounds: 6       # of normal operation between an erasure and its audit
  deadline: 24 h        # an open request then gives up, and purges the data

nodes:                  # `mute up` starts those that have no `host`
  - name: node-1
