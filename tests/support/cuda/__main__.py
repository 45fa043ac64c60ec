import sys
from pathlib import Path

from tests.support.cuda import nodes_on_cpu
from viewfuse.artifact.store import GRAPH, Artifact

for path in sys.argv[1:]:
    nodes = nodes_on_cpu(Artifact.open(Path(path)).read(GRAPH))
    print(f"{path}: {len(nodes)} nodes fall to the CPU", *nodes, sep="\n  ")
