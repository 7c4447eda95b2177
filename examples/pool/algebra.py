"""A pool's worker that does algebra. SymPy is slow to load, but only once."""

import argparse
import sys

import sympy

import sluice_worker

OPERATIONS = {
    "diff": sympy.diff,
    "factor": sympy.factor,
    "integrate": sympy.integrate,
    "solve": sympy.solve,
}

parser = argparse.ArgumentParser(prog="algebra")
parser.add_argument("operation", choices=OPERATIONS)
parser.add_argument("expressions", nargs="*", default=[],
                    help="by default, the lines of standard input")


def handle(job: sluice_worker.Job) -> None:
    options = parser.parse_args(job.args)
    for expression in options.expressions or sys.stdin:
        print(OPERATIONS[options.operation](sympy.parse_expr(expression)))


# SymPy loads much of itself on first use, which should not fall to a job.
for operation in OPERATIONS.values():
    operation(sympy.parse_expr("x**2 - sin(1)"))

sluice_worker.serve(handle)
