"""Which links are trusted, on ids that are only numbers."""

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from conv_assets.people import graph
from conv_assets.people.graph import UNDATED, SharedContacts, StatedLinks, resolve


def resolved(size, links=(), contacts=(), identified=()):
    """`links` are (child, parent, day, is_from_log), and `contacts` are (holder, contact, is_device)."""
    child, parent, day, is_from_log = np.array(links, int).reshape(-1, 4).T
    holder, contact, is_device = np.array(contacts, int).reshape(-1, 3).T
    stated, shared = (
        StatedLinks(child, parent, day, is_from_log > 0),
        SharedContacts(holder, contact, is_device > 0),
    )
    return resolve(stated, shared, np.isin(np.arange(size), identified))


def groups(labels):
    return sorted(np.flatnonzero(labels == label).tolist() for label in np.unique(labels))


def connected(size, pairs):
    """By merging sets, as one would by hand."""
    sets = [{number} for number in range(size)]
    for one, other in pairs:
        touched = [ids for ids in sets if ids & {one, other}]
        sets = [ids for ids in sets if ids not in touched] + [set().union(*touched)]
    return sorted(map(sorted, sets))


def test_a_shared_cookie_stays_with_the_customer_who_signed_in_first():
    found = resolved(3, [(2, 0, 9, True), (2, 1, 5, True)])
    assert groups(found.person) == [[0], [1, 2]] and groups(found.household) == [[0, 1, 2]]
    assert np.stack(found.refused[graph.SHARED_DEVICE]).T.tolist() == [[2, 0]]


def test_a_shared_device_joins_a_cookie_to_a_customer_but_never_two_customers():
    """Id 2 is on the devices of both customers."""
    contacts = [(0, 0, True), (2, 0, True), (1, 1, True), (2, 1, True)]
    found = resolved(3, contacts=contacts, identified=[0, 1])
    assert groups(found.person) == [[0, 2], [1]] and groups(found.household) == [[0, 1, 2]]


def test_only_identities_can_make_one_signed_in_customer_the_alias_of_another():
    signed_in = [(2, 0, 1, True), (3, 1, 1, True)]
    assert groups(resolved(4, [*signed_in, (1, 0, 2, True)]).person) == [[0, 2], [1, 3]]
    assert groups(resolved(4, [*signed_in, (1, 0, UNDATED, False)]).person) == [[0, 1, 2, 3]]


def test_a_placeholder_links_nobody_and_spreads_no_refusal():
    holders = range(graph.MAX_HOLDERS + 1)
    found = resolved(
        99, [(98, holder, 1, True) for holder in holders], [(holder, 0, False) for holder in holders]
    )
    assert len(groups(found.person)) == len(groups(found.household)) == 99
    assert len(found.refused[graph.PLACEHOLDER].one)


def test_a_placeholder_on_the_cookies_of_many_customers_does_not_merge_them():
    links = [(customer + 60, customer, 1, True) for customer in range(60)]
    assert len(groups(resolved(120, links, [(cookie, 0, False) for cookie, *_ in links]).person)) == 60


IDS = st.integers(0, 9)


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.dictionaries(st.tuples(st.integers(5, 9), st.integers(0, 4)), st.integers(0, 3)),
    st.sets(st.tuples(IDS, st.integers(0, 3)), max_size=8),
)
def test_refusals_follow_every_link_and_no_device_merges_two_customers(sign_ins, devices):
    """Ids 0 to 4 are customers with emails of their own, and the others are cookies."""
    links = [(cookie, customer, day, True) for (cookie, customer), day in sign_ins.items()]
    found = resolved(10, links, [(holder, device, True) for holder, device in devices], identified=range(5))
    on_one_device = [(one, other) for one, device in devices for other, same in devices if device == same]
    assert groups(found.household) == connected(10, [*sign_ins, *on_one_device])
    assert len(set(found.person[:5])) == 5
    for cookie in {cookie for cookie, _ in sign_ins}:
        _, first = min((day, customer) for (own, customer), day in sign_ins.items() if own == cookie)
        assert found.person[cookie] == found.person[first]
