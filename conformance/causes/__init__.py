"""Every cause that a diagnosis can name. NumPy only. Each module of this package registers its own."""

from collections.abc import Collection, Sequence

from conformance.causes.change import Change, conventions_for
from conformance.causes.registry import Situation, registry
from conformance.reference.layer import Feed, Layer
from conformance.reference.program import LayerCall

__all__ = ["Change", "Situation", "changes_across", "changes_for", "conventions_for", "edits_for"]


def changes_for(layer: Layer, feed: Feed, names: Collection[str] | None = None) -> list[Change]:
    """Return the settings that could affect this call, likeliest first. `names` narrows them to those."""
    changes = [change for declare in registry().settings for change in declare(layer, feed)]
    if names is not None:
        wanted = {name.partition("@")[0] for name in names}
        changes = [change for change in changes if change.name.partition("@")[0] in wanted]
    if layer.directions == 2:
        changes += [change.only(side) for change in changes if change.per_direction for side in (1, 0)]
    return sorted(changes, key=lambda change: change.rarity)


def changes_across(calls: Sequence[LayerCall], names: Collection[str] | None = None) -> list[Change]:
    """Return each setting at each node, and at every node that it could affect: a port tends to repeat its mistake."""
    from conformance.causes.layer.weight_faults import not_loaded  # the registry imports declarations on first use

    by_node: dict[str, list[Change]] = {}
    for node in dict.fromkeys(call.node for call in calls):
        of_node = [call for call in calls if call.node == node]
        # In a loop, the first call often starts from zeros, and only the later ones show what happens to a state.
        telling = of_node[:1] + of_node[1:][-1:]
        found = [change for call in telling for change in changes_for(call.layer, call.feed, names)]
        by_node[node] = list({change.name: change for change in found}.values())
        if len(by_node) > 1:
            by_node[node] += not_loaded(of_node[0].layer, calls[0].layer)
    changes = [change.but(nodes=(node,)) for node, offered in by_node.items() for change in offered]
    shared: dict[tuple[object, ...], list[Change]] = {}
    for change in changes:
        # Weights that are read in place of a layer's own fit only the layers of their shape.
        shapes = [(value.W.shape, value.R.shape) for _, name, value in change.settings if name == "instead"]
        shared.setdefault((change.name, *shapes), []).append(change)
    for first, *others in shared.values():
        if others:
            nodes = (*first.nodes, *(other.nodes[0] for other in others))
            changes.append(first.but(nodes=nodes, rarity=first.rarity + 0.01))
    return sorted(changes, key=lambda change: change.rarity)


def edits_for(situation: Situation) -> list[Change]:
    """Return the changes that the program or its outputs suggest, likeliest first."""
    changes = [change for declare in registry().edits for change in declare(situation)]
    assert all(change.nodes for change in changes if change.settings), "an @edit has to give its settings their nodes"
    return sorted(changes, key=lambda change: change.rarity)
