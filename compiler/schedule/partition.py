"""Cutting the steps into groups, and choosing which values stay on chip between them.

This is a shortest path. A node is a position in the steps with the set of values on chip there.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from math import inf

from compiler.errors import UserError
from compiler.schedule.context import Context
from compiler.schedule.options import Option, options_of
from compiler.schedule.route import Choice, Pricer, Route

LONGEST_GROUP = 12
ROUTES_PER_POSITION = 4
FEW_VALUES = 4

Ends = dict[tuple[frozenset[str], bool], Route]
"""The best routes to one position, by the values kept and whether any rows are parked."""
EMPTY = frozenset[str](), False


class Partitioner:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._network = context.network
        self._options: dict[range, list[Option]] = {}
        self._pricer = Pricer(context)
        self._budgets: dict[Hashable, int] = {}

    def reject(self, choice: Choice) -> None:
        """Note that a choice did not fit after all."""
        self._budgets[_identity(choice)] = choice.words - 1
        del self.best

    @cached_property
    def best(self) -> list[Choice]:
        choices, end = [], self._ends(range(len(self._network.steps)))[EMPTY]
        while end.choice and end.before:
            choices.append(end.choice)
            end = end.before
        return choices[::-1]

    def price(self, steps: range) -> float:
        """The cycles of only these steps, begun with nothing on chip."""
        return min((route.rank for route in self._ends(steps).values()), default=inf)

    def _ends(self, steps: range) -> Ends:
        routes: defaultdict[int, Ends] = defaultdict(dict, {steps.start: {EMPTY: Route()}})
        for start in steps:
            ranked = sorted(routes.pop(start, {}).items(), key=lambda item: item[1].rank)
            # The route with nothing on chip is the one that can always go on.
            ranked = [r for n, r in enumerate(ranked) if n < ROUTES_PER_POSITION or r[0] == EMPTY]
            for span in self._spans(start):
                for (kept, _), route in ranked:
                    self._extend(route, kept, span, routes[span.stop])
            if not any(routes.values()):
                name = self._network.steps[start].name
                raise UserError(f"{name}: too large for this board's on-chip memory")
        return routes[steps.stop]

    def _spans(self, start: int) -> Iterator[range]:
        """Groups are parts of one chain, or whole chains."""
        context = self.context
        follows, taps, folds = ([*x, False] for x in (context.follows, context.taps, context.folds))
        crossed = False
        for stop in range(start + 1, min(start + LONGEST_GROUP, len(follows) - 1) + 1):
            span = range(start, stop)
            if not (crossed and follows[stop]):
                if not self._has_options(span, crossed):
                    return
                yield span
            if taps[stop]:
                if not crossed and self._has_options(range(start, stop + 1), False):
                    yield range(start, stop + 1)
                    if folds[stop + 1] and self._has_options(range(start, stop + 2), False):
                        yield range(start, stop + 2)
                return
            if not follows[stop]:
                if follows[start]:
                    return
                crossed = True

    def _has_options(self, span: range, several_chains: bool) -> bool:
        if span not in self._options:
            self._options[span] = options_of(self.context, span, several_chains=several_chains)
        return bool(self._options[span])

    def _extend(self, route: Route, kept: frozenset[str], span: range, ends: Ends) -> None:
        readers = self._network.readers
        options = self._options[span]
        group = options[0].group
        # A parked value that is needed again may be better kept whole.
        names = *kept, *group.leaving, *(name for name in group.entering if name in route.parked)
        later = {n: next((i for i in readers[n] if i >= span.stop), 0) for n in names}
        live = sorted((name for name in later if later[name]), key=lambda n: (later[n], n))
        # A large value that is needed soon must not shut out the smaller ones behind it.
        small = [name for name in live if self.context.whole_words[name] < group.room // 2]
        for onward in dict.fromkeys((*self._worth_keeping(live), *self._worth_keeping(small))):
            for keeping in self._pricer.keepings(route, group, kept, onward):
                key = onward, keeping.parks
                best = ends[key].rank if key in ends else inf
                for option in options:
                    if keeping.floor + option.cost.compute >= best:
                        break
                    new = self._pricer.follow(route, option, keeping)
                    if new and new.rank < best and self._allows(new):
                        ends[key], best = new, new.rank

    def _worth_keeping(self, live: Sequence[str]) -> Iterator[frozenset[str]]:
        """Sets of the values that are needed soonest. Past a few, only those far apart."""
        context, tried = self.context, 0
        totals = accumulate((context.whole_words[name] for name in live), initial=0)
        for count, words in enumerate(totals):
            if words > context.capacity:
                return
            if count <= FEW_VALUES or count == len(live) or words - tried > context.capacity // 6:
                tried = words
                yield frozenset(live[:count])

    def _allows(self, route: Route) -> bool:
        assert route.choice
        return route.choice.words <= self._budgets.get(_identity(route.choice), inf)


def _identity(choice: Choice) -> Hashable:
    return choice.group.span, choice.group.tiling, choice.option.resident
