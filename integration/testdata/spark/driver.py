"""A Spark driver that does what each argument or line of $COMMANDS says."""

import os
import signal
import sys
import time
from typing import Any, Iterator

from pyspark import SparkContext, TaskContext


def node(_: Any) -> str:
    time.sleep(0.2)
    return os.environ["SLUICE_NODE"]


def once(fault: str) -> Iterator[int]:
    if TaskContext.get().attemptNumber() == 0:
        if fault == "kill":
            daemon = os.getppid()
            with open(f"/proc/{daemon}/stat") as stat:
                executor = int(stat.read().rsplit(")")[1].split()[1])
            os.kill(executor, signal.SIGKILL)
        else:
            hoard = [b"x" * (64 << 20) for _ in range(64)]
            yield len(hoard)
        time.sleep(60)
    yield 1


def shuffle(spark: Any, nodes: int) -> str:
    """Sums by key, once that many nodes have taken part."""
    while True:
        pairs = spark.parallelize(range(1000), 8).mapPartitions(
            lambda part: [(node(part), sum(part))])
        sums = dict(pairs.reduceByKey(lambda a, b: a + b, 2).collect())
        if len(sums) >= nodes:
            return f"{sum(sums.values())} on {len(sums)}"


def main() -> None:
    spark = SparkContext()
    print("answer:", spark.applicationId, flush=True)
    for line in sys.argv[1:] or open(os.environ["COMMANDS"]):
        verb, _, argument = line.strip().partition(" ")
        if verb == "shuffle":
            answer = shuffle(spark, int(argument))
        else:
            task = spark.parallelize([verb], 1)
            answer = str(task.flatMap(once).sum())
        print("answer:", answer, flush=True)
    spark.stop()


if __name__ == "__main__":
    main()
