#!/bin/sh
# Creates a pool of Python workers, gives them some jobs, and deletes it.
set -eu
cd "$(dirname "$0")"

sluice pool create algebra --size 2 --cpu 1 --mem 256M --reuse \
  --file algebra.py --file ../../worker/sluice_worker.py -- /usr/bin/python3 algebra.py >&2
trap 'sluice pool delete algebra >&2' EXIT

sluice run --pool algebra -- factor 'x**2 - 1'
sluice run --pool algebra --mem 256M -- integrate 'cos(x)'
printf '%s\n' 'x**2 - 4' '2*x - 6' | sluice run --pool algebra -- solve
sluice pool list >&2
