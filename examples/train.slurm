#!/bin/bash
# Train on every node of a Slurm job. The same command starts the run or continues it:
#
#     sbatch examples/train.slurm impala --run_dir runs/pong --total_steps 50_000_000
#
# The arguments go to `kraal train`, the recipe first. Submit from a shell that has Kraal on its
# PATH, with the home folder and the run folder on a file system that the nodes share. The nodes
# find the token in that home folder, and encrypt their traffic with it.
#
#SBATCH --job-name=kraal
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --cpus-per-task=8
#SBATCH --time=04:00:00
#SBATCH --signal=B:TERM@120
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if ((SLURM_JOB_NUM_NODES == 1)); then # one machine is faster without a cluster
    exec kraal train "$1" --auto_resume --master_address local "${@:2}"
fi

learner_cpus=${LEARNER_CPUS:-2} # kept free of actors on the first node
port=$((20000 + SLURM_JOB_ID % 10000)) # jobs may share a node
# This script runs on the first node, which is the head.
host=$(sinfo --noheader --nodes="$SLURMD_NODENAME" --format=%o | sort -u)
address=$host:$port
if [[ $(getent ahostsv4 "$host") == 127.* ]]; then # as Debian and Ubuntu name their own machine
    host=0.0.0.0
fi
cpus=$SLURM_CPUS_PER_TASK
others=$((SLURM_JOB_NUM_NODES - 1))
head_slots=$((cpus > learner_cpus ? cpus - learner_cpus : 1))

# Slurm's warning reaches this shell alone, so the run can save itself while the cluster is up.
stop() {
    trap "" TERM
    if [[ -n ${training:-} ]]; then
        kill -TERM "$training" 2>/dev/null && wait "$training" || true
    fi
    if kill -0 "${step:-}" 2>/dev/null; then
        scancel --signal=TERM "$SLURM_JOB_ID" || true # srun would turn a SIGTERM into SIGKILL
        for _ in {1..100}; do kill -0 "$step" 2>/dev/null && sleep 0.1 || break; done
    fi
    kill -TERM ${head:-} ${step:-} 2>/dev/null || true
    wait
}
trap stop EXIT
trap "exit 143" TERM

xparl start --block --port "$port" --host "$host" --cpu_num "$head_slots" &
head=$!
srun --nodes="$others" --ntasks="$others" --cpus-per-task="$cpus" --exclude="$SLURMD_NODENAME" \
    xparl connect --block --address "$address" --wait 300 &
step=$!

until xparl status --address "$address" >/dev/null 2>&1; do
    kill -0 "$head" 2>/dev/null || exit 1 # the head has said why it failed
    sleep 1
done

# Each of PPO's actors adds to its rollout, so more of them would change what it learns.
actors=--actor_num=$((head_slots + others * cpus))
if [[ $1 == ppo ]]; then
    echo "PPO's rollout keeps its size. To use more cores, raise --actor_num and lower --env_num."
    actors=
fi
kraal train "$1" --auto_resume --master_address "$address" $actors "${@:2}" &
training=$!
wait "$training"
