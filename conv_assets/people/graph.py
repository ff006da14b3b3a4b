"""Decides which links between ids to trust. Ids are numbered from 0, and the cost is linear in ids and links."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

ALWAYS = -(2**30)
"""The day of a fact that holds on every day, such as a lasting trait or the link between two spellings of an email."""
UNDATED = 2**30
"""The day of a link that does not say when it became known."""
NO_PARENT = -1
MAX_HOLDERS = 50
"""A contact or cookie that more customers hold, such as `none@shop.example`, is a placeholder and links nobody."""

SHARED_DEVICE = "the cookie or device belongs to another customer"
TWO_CUSTOMERS = "the anonymous id is also a customer's id"
PLACEHOLDER = (
    f"more than {MAX_HOLDERS} customers hold the contact or cookie, so it is taken for a placeholder"
)


class StatedLinks(NamedTuple):
    """Links that the input states outright. Each pair of `child` and `parent` occurs once.

    Attributes:
        child: The cookie, device or former id.
        parent: The id that the child is said to belong to.
        day: The day on which that became known, `ALWAYS` or `UNDATED`.
        is_from_log: True if only a log's `anonymous_id` says so, and not the table `identities`.
    """

    child: np.ndarray
    parent: np.ndarray
    day: np.ndarray
    is_from_log: np.ndarray


class SharedContacts(NamedTuple):
    """One row for each holder of each email, phone or device id that several ids hold. Contacts are numbered from 0."""

    holder: np.ndarray
    contact: np.ndarray
    is_device: np.ndarray


class Edges(NamedTuple):
    """Pairs of ids."""

    one: np.ndarray
    other: np.ndarray

    def where(self, chosen: np.ndarray) -> "Edges":
        return Edges(self.one[chosen], self.other[chosen])


@dataclass(frozen=True)
class Resolution:
    """The trusted links. Every array has one value for each id.

    Attributes:
        parent: The id to which a trusted stated link joins this one, or `NO_PARENT`.
        day: The day of that link.
        contact_group: A label that is equal for ids which trusted contacts join.
        person: A label that is equal for all ids of one person.
        household: A label that is equal for ids which any link but a placeholder joins, trusted or not. An opt-out
            or a lack of consent applies to all of them.
        refused: The links that were not trusted and that join different people, by reason.
    """

    parent: np.ndarray
    day: np.ndarray
    contact_group: np.ndarray
    person: np.ndarray
    household: np.ndarray
    refused: dict[str, Edges]


def components(size: int, *edge_lists: Edges) -> np.ndarray:
    """Label each of `size` ids with the lowest id that the edges connect it to."""
    one = np.concatenate([edges.one for edges in edge_lists])
    other = np.concatenate([edges.other for edges in edge_lists])
    adjacency = sparse.coo_array((np.ones(len(one), bool), (one, other)), shape=(size, size))
    labels = connected_components(adjacency, directed=False)[1]
    lowest_ids = np.unique(labels, return_index=True)[1]
    return lowest_ids[labels]


def first_in_group(groups: np.ndarray, *sort_keys: np.ndarray) -> np.ndarray:
    """For each row, return the position of the first row of its group. Rows are ordered by the keys in turn."""
    order = np.lexsort([*reversed(sort_keys), groups])
    _, starts, group_numbers = np.unique(groups[order], return_index=True, return_inverse=True)
    first = np.empty(len(groups), np.int64)
    first[order] = order[starts][group_numbers]
    return first


def resolve(stated: StatedLinks, contacts: SharedContacts, has_email_or_phone: np.ndarray) -> Resolution:
    """Join ids into people, so that no shared cookie or device makes two customers one.

    A cookie belongs to the first customer who signed in on it. A shared email or phone joins its holders. A shared
    device id joins its holders unless both are known customers, which they are by an email, a phone or a sign-in.

    Args:
        stated: The links from `anonymous_id`, from `identities`, and between spellings of an email address.
        contacts: The contacts that several ids hold.
        has_email_or_phone: For each id, whether it has either. Its length is the number of ids.
    """
    size = len(has_email_or_phone)
    links = Edges(stated.child, stated.parent)
    has_signed_in = np.zeros(size, bool)
    has_signed_in[stated.parent[stated.is_from_log]] = True

    is_placeholder = np.bincount(stated.child, minlength=size)[stated.child] > MAX_HOLDERS
    joins_customers = stated.is_from_log & has_signed_in[stated.child] & ~is_placeholder
    is_candidate = ~is_placeholder & ~joins_customers
    is_first = first_in_group(stated.child, ~is_candidate, stated.day, stated.parent) == np.arange(
        len(is_candidate)
    )
    is_trusted = is_candidate & is_first
    parent, day = np.full(size, NO_PARENT), np.full(size, UNDATED)
    parent[stated.child[is_trusted]] = stated.parent[is_trusted]
    day[stated.child[is_trusted]] = stated.day[is_trusted]

    # One customer's cookies count as one holder of a contact.
    owner = components(size, links.where(is_trusted))[contacts.holder]
    distinct_holdings = np.unique(contacts.contact.astype(np.int64) * size + owner)
    is_real = np.bincount(distinct_holdings // max(size, 1))[contacts.contact] <= MAX_HOLDERS
    sharing = Edges(contacts.holder, contacts.holder[first_in_group(contacts.contact, contacts.holder)])
    by_address = sharing.where(is_real & ~contacts.is_device)

    is_customer = has_email_or_phone.copy()
    is_customer[stated.parent[is_trusted]] = True
    is_real_device = is_real & contacts.is_device
    by_device = _device_edges(
        contacts.holder[is_real_device],
        contacts.contact[is_real_device],
        components(size, links.where(is_trusted), by_address),
        is_customer,
    )

    person = components(size, links.where(is_trusted), by_address, by_device)
    untrusted = {
        SHARED_DEVICE: [links.where(is_candidate & ~is_first), sharing.where(is_real_device)],
        TWO_CUSTOMERS: [links.where(joins_customers)],
        PLACEHOLDER: [links.where(is_placeholder), sharing.where(~is_real)],
    }
    return Resolution(
        parent=parent,
        day=day,
        contact_group=components(size, by_address, by_device),
        person=person,
        household=components(size, links.where(~is_placeholder), sharing.where(is_real)),
        refused={reason: _between_people(edge_lists, person) for reason, edge_lists in untrusted.items()},
    )


def _device_edges(
    holder: np.ndarray, device: np.ndarray, person: np.ndarray, is_customer: np.ndarray
) -> Edges:
    """Join the holders of each device id, so that no resulting person contains two of the customers so far.

    The holders who are no customers are joined with each other first. Each such group then goes to one customer.
    """
    size = len(person)
    is_known = np.bincount(person, weights=is_customer, minlength=size)[person][holder] > 0
    among_unknown = Edges(holder, holder[first_in_group(device, is_known, holder)]).where(~is_known)
    group = components(size, Edges(np.arange(size), person), among_unknown)

    customer_rows = first_in_group(device, ~is_known, holder)
    to_customer = Edges(holder, holder[customer_rows]).where(~is_known & is_known[customer_rows])
    to_customer = to_customer.where(np.unique(first_in_group(group[to_customer.one], to_customer.other)))
    return _concatenate([among_unknown, to_customer])


def _concatenate(edge_lists: list[Edges]) -> Edges:
    return Edges(
        np.concatenate([edges.one for edges in edge_lists]),
        np.concatenate([edges.other for edges in edge_lists]),
    )


def _between_people(edge_lists: list[Edges], person: np.ndarray) -> Edges:
    """Return each pair of ids once, unless other links have made the two one person."""
    edges = _concatenate(edge_lists)
    edges = edges.where(person[edges.one] != person[edges.other])
    one, other = np.unique(np.stack(edges), axis=1)
    return Edges(one, other)
