"""The grow loop: a batch of nodes goes through partition, histogram, subtraction and evaluation."""

import numpy as np

from glassboost.data.cuts import Cuts
from glassboost.foundation.arrays import Longs
from glassboost.foundation.collective import Collective
from glassboost.foundation.params import Params
from glassboost.grow.backend import Backend, Gradients
from glassboost.grow.buffers import Buffers
from glassboost.grow.columns import Columns
from glassboost.grow.forced_splits import ForcedSplits
from glassboost.grow.missing_splits import keep_present_values_together
from glassboost.grow.nodes import Nodes
from glassboost.grow.probes import Probes
from glassboost.grow.queue import Depthwise, make_queue
from glassboost.grow.rules import ADMITTED, Rules


def batch_limit(backend: Backend) -> int:
    """A batch's children take at most half of the buffers. Nodes in the queue keep the rest."""
    return max(1, backend.n_buffers // 4)


class Growth:
    """Grows the shapes of a group of trees, side by side."""

    def __init__(
        self,
        backend: Backend,
        collective: Collective,
        params: Params,
        rules: Rules,
        cuts: Cuts,
        gradients: Gradients,
        columns: Columns,
        probes: Probes,
        forced: ForcedSplits | None = None,
        is_open_ended: bool = True,
    ) -> None:
        self._backend, self._collective, self._params = backend, collective, params
        self._gradients, self._columns, self._probes = gradients, columns, probes
        self._rules = rules
        self._monotone = np.zeros(cuts.n_features, np.int64)
        self._monotone[: len(params.monotone_constraints)] = params.monotone_constraints
        self.nodes = Nodes(gradients.scales, cuts, is_open_ended)
        self._buffers = Buffers(self.nodes, backend.n_buffers)
        self._forced = forced
        self._queue = (
            Depthwise(self.nodes, forced.left_ids)
            if forced
            else make_queue(self.nodes, params, look_ahead=not probes.follow_nodes)
        )

    def run(self) -> Nodes:
        self._plant_roots()
        self._evaluate(self.nodes.roots)
        while len(batch := self._queue.pop(batch_limit(self._backend))):
            children = self._partition(batch)
            if self._params.max_depth:
                is_last = self.nodes.table["depth"][batch] + 1 == self._params.max_depth
                self._buffers.release(batch[is_last])
                batch, children = batch[~is_last], children[~is_last]
            if len(batch):
                self._sum_children(batch, children)
                self._evaluate(children.ravel())
        return self.nodes

    def _plant_roots(self) -> None:
        roots, table = self.nodes.roots, self.nodes.table
        table["n_rows"][roots] = self._collective.allreduce(self._backend.start(self._gradients))
        self._buffers.assign(roots, keep=roots)
        self._sum_rows(roots)
        self.nodes.sums[roots] = self._backend.read_totals(table["buffer"][roots])

    def _partition(self, batch: Longs) -> Longs:
        children = self.nodes.open(batch, self._rules, self._monotone)
        counts = self._backend.partition(self.nodes, batch, self.nodes.routes(batch))
        self.nodes.table["n_rows"][children] = self._collective.allreduce(counts)
        return children

    def _sum_children(self, parents: Longs, children: Longs) -> None:
        """Sum the smaller child's rows. The sibling's histogram is the parent's minus that."""
        buffers, counts = self.nodes.table["buffer"], self.nodes.table["n_rows"][children]
        right_is_smaller = counts[:, 1] < counts[:, 0]
        smaller, larger = children[:, 0] + right_is_smaller, children[:, 1] - right_is_smaller
        inherits = buffers[parents] >= 0
        self._buffers.hand_down(parents, larger)
        summed = np.concatenate([smaller, larger[~inherits]])
        self._buffers.assign(summed, keep=larger)
        self._sum_rows(summed)
        self._backend.subtract(buffers[larger[inherits]], buffers[smaller[inherits]])

    def _sum_rows(self, batch: Longs) -> None:
        self._backend.build_histograms(self.nodes, batch)
        if self._collective.size > 1:
            buffers = self.nodes.table["buffer"][batch]
            local = self._backend.read_histograms(buffers)
            self._backend.write_histograms(buffers, self._collective.allreduce(local))

    def _evaluate(self, batch: Longs) -> None:
        vetoes = self._columns.vetoes(self.nodes, batch)
        explain = self._probes.want_refusals(self.nodes, batch)
        candidates = self._backend.evaluate(
            self.nodes, batch, self._rules, self._monotone, vetoes, explain
        )
        if self.nodes.is_open_ended:
            keep_present_values_together(self.nodes, batch, candidates)
        self.nodes.choose(batch, candidates)
        if self._forced:
            self._forced.replace_choices(self.nodes, batch, candidates, self._backend)
        self._probes.evaluated(self.nodes, batch, candidates, self._backend)
        admitted = self.nodes.splits["verdict"][batch] == ADMITTED
        self._buffers.release(batch[~admitted])
        self._queue.push(batch[admitted])
