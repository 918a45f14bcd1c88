# shellcheck shell=bash
# The commands in the .txt files of this directory can use these.

set -o pipefail
FILES=$ROOT/tests/released/files

# A dry run on hosts that have two packages, each with two cores of two threads.
dry() {
  prun --dry-run --json --topology 'pack:2 numa:1 l3:1 core:2 pu:2' "$@"
}

# allocation NODELIST NODES TASKS_PER_NODE CPUS_PER_NODE: sets the variables as salloc does.
allocation() {
  export SLURM_JOB_ID=7 SLURM_JOBID=7 SLURM_JOB_NODELIST=$1 SLURM_NODELIST=$1
  export SLURM_JOB_NUM_NODES=$2 SLURM_NNODES=$2 SLURM_TASKS_PER_NODE=$3 SLURM_JOB_CPUS_PER_NODE=$4
}

# value_of PARAMETER OPTION...: the parameter's value, when prun-info gets these options.
value_of() {
  prun-info --parsable --all "${@:2}" | sed -n "s/.*:param:$1:value:/$1=/p"
}

# query EXPRESSION: prints each item of a Python expression, in which `it` is the JSON on standard input.
query() {
  python3 -c "import json, sys; it = json.load(sys.stdin); print(*($1), sep='\n')"
}

# missing_fields SAMPLE: the fields of a stored sample that the JSON on standard input lacks.
missing_fields() {
  python3 "$ROOT/tests/released/missing_fields.py" "$FILES/$1"
}

# await COMMAND...: repeats the command until it succeeds.
await() {
  until "$@" >/dev/null 2>&1; do sleep 0.01; done
}

# folded OPTION...: runs prun. It tries again if a late rank's line was shown apart from the other's.
folded() {
  local output
  for _ in 1 2 3 4 5; do
    output=$(prun "$@") || return
    [[ $output == *$'\n'* ]] || break
  done
  echo "$output"
}

# start_job: starts a job in the background, and sets $job. Its ranks end at SIGUSR1, with status 5.
start_job() {
  rm -f started.*
  # shellcheck disable=SC2016
  prun -H n1,n2 sh -c 'trap "exit 5" USR1; touch started.$PRUN_RANK; sleep 200 & wait' &
  # shellcheck disable=SC2034
  job=$!
  await ls started.0 started.1
}
