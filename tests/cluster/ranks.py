"""The socket collective, with a thread for each rank."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from glassboost.cluster.butterfly import Butterfly
from glassboost.cluster.links import LinkError
from glassboost.cluster.network import Network


def on_ranks(size, job, timeout=600):
    """Return each rank's future of `job(collective)`."""
    network = Network(timeout=timeout)
    members = [Butterfly(network) for _ in range(size)]
    addresses = [member.address for member in members]

    def run(rank):
        with closing(members[rank]) as member:
            member.join(rank, addresses)
            return job(member)

    with ThreadPoolExecutor(size) as pool:
        return [pool.submit(run, rank) for rank in range(size)]


def results_on_ranks(size, job):
    """Return each rank's result, or raise the error that made the others fail."""
    futures = on_ranks(size, job)
    causes = [future for future in futures if not isinstance(future.exception(), LinkError)]
    return [future.result() for future in [*causes, *futures]][len(causes) :]
