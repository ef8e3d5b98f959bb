#!/usr/bin/env bash
# Two nodes on two libero_object tasks: record demonstrations to HDF5, import them, train, and
# delete one node from the shell. The receipt ends up in DIR/receipt.json.
#
#   scripts/libero-demo.sh DIR [short]
#
# `short` is the least that runs every step: too little for its audit to pass. MUTE_LIBERO_ASSETS
# names a folder of LIBERO's assets, which otherwise come from the Hugging Face hub. Run again on
# the same DIR, it resumes.
set -euo pipefail

if [[ ${2:-} == short ]]; then
  demonstrations=1 warmup=1 rounds=2 steps=20 rollouts=1 audit=1 max_steps=24
else
  demonstrations=4 warmup=6 rounds=8 steps=300 rollouts=2 audit=12 max_steps=280
fi
tasks=(
  pick_up_the_alphabet_soup_and_place_it_in_the_basket
  pick_up_the_tomato_sauce_and_place_it_in_the_basket
)
assets=null
if [[ -n ${MUTE_LIBERO_ASSETS:-} ]]; then
  assets=$(realpath "$MUTE_LIBERO_ASSETS")
  assets="'${assets//\'/\'\'}'"
fi
mkdir -p "${1:?Name a folder for the testbed.}"
cd "$1"

[[ -e testbed.yaml ]] || cat >testbed.yaml <<EOF
name: libero-demo
world:
  name: libero
  tasks: [${tasks[0]}, ${tasks[1]}]
  options: {suite: libero_object, assets: $assets, action_repeat: 4, max_steps: $max_steps}
training: {steps: $steps, warmup_rounds: $warmup, rollouts: $rollouts}
deletion:
  {reference_steps: $steps, repair_rounds: 1, watch_rounds: 1, sr_rollouts: $audit, fsr_rollouts: $audit}
timeouts: {silence: 60 s}
nodes: [{name: node-1}, {name: node-2}]
EOF
grep -qx 'name: libero-demo' testbed.yaml || {
  echo "$1 holds another testbed. Name a new folder." >&2
  exit 1
}

record() {
  for task in "${@:2}"; do
    [[ -e demonstrations/$1/${task}_demo.hdf5 ]] ||
      mute-node data generate --node "$1" --task "$task" --count "$demonstrations" --out "demonstrations/$1"
  done
  mute-node data import "demonstrations/$1"/*.hdf5 --node "$1"
}
field() { python3 -c "import json, sys; print(json.load(sys.stdin)[sys.argv[1]])" "$1"; }

if [[ ! -d state/coordinator ]]; then
  record node-1 "${tasks[@]}" &
  record node-2 "${tasks[@]}"
  wait $!
fi

mute up 2>up.log &
up=$!
trap 'kill $up 2>/dev/null; wait $up || true' EXIT
until grep -q 'testbed is up' up.log; do
  kill -0 $up 2>/dev/null || { cat up.log >&2 && exit 1; }
  sleep 1
done

if [[ $(mute requests --json | field requests) == '[]' ]]; then
  asked=$(mute status --json | field target_round)
  ((asked >= rounds)) || mute run $((rounds - asked))
  printf 'delete client node-1\ny\n' | mute shell
fi
echo 'receipt 1 --wait' | mute shell
mute receipt 1 --json >receipt.json
