"""Orders have an identity, a status and a net value."""

from collections import Counter
from datetime import datetime, timedelta
from random import Random

import pytest

from conv_assets.ingest.cleaning import reading, spelling
from conv_assets.ingest.formats import delimited
from conv_assets.ingest.logs import segments, slices, weeks
from conv_assets.ingest.orders.statuses import known_status
from conv_assets.project.basics.errors import InputError

HEAD = "order_id,user_id,timestamp,item_id,value,state,off,refund"
MAPPED = 'status = "state", order_discount = "off", order_refund = "refund"'
DAY, LATER = "2025-03-03 10:00", "2025-03-20 10:00"


def use(data, columns=MAPPED, more=""):
    source = '[[ingest.sources]]\nfiles = "shop"\ntable = "activity"'
    data.settings(f"{source}\ncolumns = {{ {columns} }}\n{more}")


def export(data, name, *lines, head=HEAD):
    """Write a file of orders. A line may leave out its last blank cells."""
    padded = [line + "," * (head.count(",") - line.count(",")) for line in lines]
    return data.put(f"shop/{name}.csv", "\n".join([head, *padded]))


def lines(data):
    return data.rows("activity", "order_id", "item_id", "value")


def test_orders_and_lines_that_look_alike_are_kept_and_each_order_converts_once(data):
    use(data)
    data.put("campaigns.csv", "campaign_id,goal_item\nc,K*\n")
    export(data, "orders", *[f"1,u,{DAY},K1,20"] * 2, "1,u,2025-03-03 10:01,K2,5", f"2,u,{DAY},K1,20")
    assert lines(data) == [("1", "K1", 20), ("1", "K1", 20), ("1", "K2", 5), ("2", "K1", 20)]
    assert data.rows("ad_events", "order_id", "timestamp", "value") == [
        ("1", "2025-03-03T10:00:00", 45),
        ("2", "2025-03-03T10:00:00", 20),
    ]


A, B, OTHER = f"1,u,{DAY},A,10,paid", f"1,u,{DAY},B,5,paid", f"2,v,{DAY},C,1,paid"
B_CONTINUES, A_CONTINUES = "1,,,B,5", "1,,,A,10"


@pytest.mark.parametrize(
    ("rows", "items"),
    [
        ([A, B, OTHER, A, B], "AB"),
        ([A, B, A, B, OTHER], "AB"),
        ([A, A, OTHER, A, A], "AA"),
        ([A, B, A, OTHER], "AAB"),
        ([A, OTHER, B], "AB"),
        ([A, B, OTHER, A], "A"),
        ([A, B_CONTINUES, A, B_CONTINUES, A, B_CONTINUES], "AB"),
        ([A, A_CONTINUES, A, A_CONTINUES], "AA"),
        ([A, ",,,B,5", ",,,Total,15"], "AB"),
        ([B_CONTINUES, OTHER, A], "AB"),
        ([A.replace("paid", "processing"), A], "A"),
        ([A.replace("paid", "refunded"), A, B, B.replace("paid", "refunded"), OTHER], ""),
        ([A, B.replace("paid", "cancelled")], "A"),
    ],
)
def test_copies_of_an_order_within_one_file(data, rows, items):
    use(data)
    data.settings("[ingest]\nmax_bad_share = 0.5\n" + (data.path / "settings.toml").read_text())
    export(data, "orders", *rows)
    assert "".join(item for order, item, _ in lines(data) if order == "1") == items


def test_an_order_without_items_that_is_sent_twice_counts_once(data):
    rows = ["1,7,2025-03-01,30", "1,7,2025-03-01,30", "2,7,2025-03-01,30", "2,7,2025-03-01,4"]
    data.put("activity.csv", "\n".join(["order_id,user_id,timestamp,value", *rows]))
    assert data.rows("activity", "order_id", "value") == [("1", 30), ("2", 30), ("2", 4)]


def test_a_shuffled_export_loses_no_line(data):
    draw = Random(0)
    rows = [(str(n), draw.choice("ABCD"), 5.0) for n in range(1, 200) for _ in range(draw.randint(1, 3))]
    draw.shuffle(rows)
    use(data)
    export(data, "orders", *(f"{n},u{n},{DAY},{item},5" for n, item, _ in rows))
    assert Counter(lines(data)) == Counter(rows)


def test_a_line_id_tells_repeats_from_twins(data):
    use(data, "", 'unique_by = "line"')
    rows = [f"{order},u,{DAY},A,{line}" for order, line in ((1, "a"), (1, "a"), (2, "c"), (1, "b"))]
    export(data, "orders", *rows, head="order_id,user_id,timestamp,item_id,line")
    assert data.rows("activity", "order_id") == [("1",), ("1",), ("2",)]


def test_each_nested_record_is_a_copy_of_its_order(data):
    record = '{"order_id": 1, "user_id": "u", "timestamp": "2025-03-03", "lines": [%s]}\n'
    data.put("shop/hooks.jsonl", record % '{"sku": "A"}' + record % '{"sku": "B"}, {"sku": "B"}')
    use(data, 'item_id = "lines[*].sku"')
    assert data.rows("activity", "item_id") == [("B",), ("B",)]


NEWER = f"9,w,{LATER},N,1,paid"


@pytest.mark.parametrize(
    ("earlier", "later", "expected"),
    [
        (("w9", A, B), ("w10", f"1,u,{DAY},C,7,paid"), [("C", 7)]),
        (("orders", A, NEWER), ("orders (2)", f"1,u,{DAY},A,7,paid"), [("A", 7)]),
        (("old", A, B), ("new", f"1,u,{DAY},A,7,paid", NEWER), [("A", 7)]),
        (("w1", A), ("w2", f"1,account,{DAY},A,7,paid"), [("A", 7)]),
        (("w1", A), ("w2", "1,u,2025-02-01 10:00,A,7,paid"), [("A", 7)]),
        (("w1", A.replace("paid", "cancelled")), ("w2", A), [("A", 10)]),
        (("w2", A.replace("paid", "pending"), NEWER), ("w1", A), [("A", 10)]),
        (("w2", A, NEWER), ("w1", f"{A},,4"), [("A", 6)]),
        (("w2", A, NEWER), ("w1", A.replace("paid", "refunded")), []),
        (("orders", A, NEWER), ("cancellations", A.replace("paid", "cancelled")), []),
    ],
)
def test_a_later_export_replaces_an_order(data, earlier, later, expected):
    use(data)
    export(data, *earlier, OTHER)
    data.ingest("activity")
    export(data, *later)
    assert [line[1:] for line in lines(data) if line[0] == "1"] == expected


def test_the_time_of_the_last_change_decides_before_all_else(data):
    use(data, 'status = "state", order_updated_at = "changed"')
    head = "order_id,user_id,timestamp,item_id,value,state,changed"
    export(data, "w1", f"{A},5 March 2025", head=head)
    export(data, "w2", f"{A.replace('paid', 'refunded')},4 March 2025", head=head)
    assert lines(data) == [("1", "A", 10)]


DATED_HEAD = "order_id,user_id,timestamp,item_id,value,state,changed"


@pytest.mark.parametrize("name", ["w2", "refunds"])
@pytest.mark.parametrize("user", ["u", "account"])
def test_an_undated_refund_replaces_a_dated_payment(data, name, user):
    use(data, 'status = "state", order_updated_at = "changed"')
    export(data, "w1", f"{A},5 March 2025", OTHER, head=DATED_HEAD)
    export(data, name, f"1,{user},{DAY},A,10,refunded", head=DATED_HEAD)
    assert lines(data) == [("2", "C", 1)]


def test_within_a_file_a_dated_change_replaces_the_undated_original(data):
    use(data, 'status = "state", order_updated_at = "changed"')
    export(data, "log", f"{B},5 March 2025", f"1,u,{DAY},C,1,paid,4 March 2025", A, head=DATED_HEAD)
    assert lines(data) == [("1", "B", 5)]


def test_an_order_with_a_refund_counts_once_when_its_guest_opens_an_account(data):
    head = "order_id,user_id,timestamp,item_id,value,kind"
    use(data, "")
    for name, user in (("w1", "guest"), ("w2", "account")):
        export(data, name, f"1,{user},{DAY},A,30,purchase", f"1,{user},{LATER},A,10,refund", head=head)
    assert data.rows("activity", "user_id", "value") == [("account", 20)]


@pytest.mark.parametrize("zone", ["UTC", "Asia/Kolkata"])
@pytest.mark.parametrize(
    ("time", "values", "buyers"),
    [
        ("2025-03-03", (20, 35), ["ann", "bo"]),
        ("2025-03-03", ("", ""), ["ann", "bo"]),
        ("2025-03-03", (20, 20), ["bo"]),
        ("2025-03-03 10:07:31", (20, 35), ["bo"]),
    ],
)
def test_a_number_and_a_date_alone_do_not_make_two_orders_one(data, zone, time, values, buyers):
    use(data, "", f'time_zone = "{zone}"')
    for shop, user, value in zip(("de", "fr"), ("ann", "bo"), values, strict=True):
        export(data, shop, f"1001,{user},{time},{value}", head="order_id,user_id,timestamp,value")
    assert [user for (user,) in data.rows("activity", "user_id")] == buyers


def test_renaming_a_file_can_change_which_copy_stands(data):
    use(data)
    first = export(data, "w1", A)
    export(data, "w2", B)
    assert lines(data) == [("1", "B", 5)]
    first.rename(first.with_name("w3.csv"))
    assert lines(data) == [("1", "A", 10)]


def test_what_only_shares_an_order_id_replaces_nothing(data):
    head = "order_id,user_id,timestamp,item_id,kind"
    use(data, "")
    export(
        data, "de", f"1,u,{DAY},A,buy", f"0,u,{DAY},X,view", f"2,x,{DAY},A,buy", f"2,y,{DAY},A,buy", head=head
    )
    export(
        data,
        "fr",
        f"1,v,{LATER},A,buy",
        f"1,u,{LATER},A,ship",
        f"0,u,{LATER},Y,view",
        f"2,z,{DAY},A,buy",
        head=head,
    )
    export(data, "big/part-00000-job", f"3,w,{DAY},A,buy", head=head)
    export(data, "big/part-00001-job", f"3,w,{DAY},B,buy", head=head)
    assert len(lines(data)) == 10


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        (["A,30,paid,8,", "B,10"], [("A", 24), ("B", 8)]),
        (["A,30,paid,-8,4", "B,10,paid,-8,4"], [("A", 21), ("B", 7)]),
        (["A,30,paid,50,"], [("A", 0)]),
        (["A,30,paid,5,25"], []),
        (["A,30,paid", "B,10", "coupon,-4"], [("A", 27), ("B", 9)]),
        (["A,30,paid", "B,10", "B,-10"], [("A", 30)]),
        (["A,,paid,5,5"], [("A", None)]),
    ],
)
def test_discounts_and_refunds_are_spread_over_the_lines(data, rows, expected):
    use(data)
    export(data, "orders", *(f"1,u,{DAY},{row}" for row in rows), OTHER)
    assert [line[1:] for line in lines(data)[:-1]] == expected


def test_a_credit_note_comes_off_its_order_once(data):
    use(data)
    export(data, "w1", A, B, OTHER)
    notes = [f"1,u,{LATER},A,-4,refunded", f"2,v,{LATER},,-1,refunded", f"3,w,{LATER},A,-2,refunded"]
    export(data, "w2", *notes)
    export(data, "w3", *notes)
    assert lines(data) == [("1", "A", 6), ("1", "B", 5), ("3", "A", -2)]


def test_a_line_of_the_kind_refund_comes_off_its_order(data):
    rows = [
        f"1,u,{DAY},purchase,30",
        f"2,u,{DAY},purchase,30",
        f"1,u,{LATER},Refund,10",
        f"2,u,{LATER},refund,30",
    ]
    data.put("activity.csv", "\n".join(["order_id,user_id,timestamp,kind,value", *rows]))
    assert data.rows("activity", "order_id", "kind", "value") == [("1", "purchase", 20)]


def test_the_subtotal_tells_an_order_sent_twice_from_twin_lines(data):
    use(data, 'order_subtotal = "subtotal"')
    rows = [f"1,u,{DAY},A,10,10"] * 2 + [f"2,u,{DAY},A,10,20"] * 2
    export(data, "orders", *rows, head="order_id,user_id,timestamp,item_id,value,subtotal")
    assert data.rows("activity", "order_id") == [("1",), ("2",), ("2",)]


def test_a_row_without_an_order_id_is_an_order_by_itself(data):
    use(data, f'{MAPPED}, line_discount = "less", quantity = "n"')
    rows = ["A,10,paid,2,3,1,2", "B,10,paid,,10", "C,10,failed", "D,10,refunded", "E,10,,,,2,-1"]
    head = "user_id,timestamp,item_id,value,state,off,refund,less,n"
    export(data, "orders", *(f"u,{DAY},{row}" for row in rows), ",,F,10,draft", head=head)
    assert data.rows("activity", "item_id", "value") == [("A", 14), ("E", -8)]
    assert data.facts("activity").dropped == {"refunded order": 2, "unpaid order": 2}


def test_an_unreadable_discount_stops_the_run(data):
    use(data)
    export(data, "orders", f"{A},10%")
    with pytest.raises(InputError, match="row 2, column off: '10%' cannot be read"):
        data.ingest("activity")


def test_known_statuses():
    paid = ["wc-completed", "Processing", "partially_refunded", "Awaiting Fulfillment", "succeeded"]
    unpaid = ["wc-checkout-draft", "trash", "wc-on-hold", "VOIDED", "On backorder (not paid)", "Refunded"]
    assert set(map(known_status, paid)) == {"paid"}
    assert set(map(known_status, unpaid)) == {"unpaid"}
    assert set(map(known_status, ["", "open", "wc-", "2"])) == {None}


def test_an_unknown_status_stops_the_run_until_the_settings_name_it(data):
    use(data)
    states = ["Versandt", "Storno Kunde", "pending", "Storno fertig"]
    export(data, "orders", *(f"{n},u,{DAY},A,1,{state}" for n, state in enumerate(states, 1)), HEAD)
    with pytest.raises(InputError, match=r"row 2, column state: 'Versandt' .* ingest\.statuses"):
        data.ingest("activity")
    use(
        data,
        more='statuses = { versandt = "paid", "storno*" = "unpaid", "storno fertig" = "paid", pending = "paid" }',
    )
    assert data.rows("activity", "order_id") == [("1",), ("3",), ("4",)]


@pytest.mark.parametrize("only", ['"sent"', '"!gone"'])
def test_a_filter_on_the_status_says_which_statuses_are_paid(data, only):
    use(data, more=f"only = {{ status = {only} }}")
    export(data, "w1", f"1,u,{DAY},A,1,sent", "1,,,B,1", f"2,u,{DAY},A,1,sent")
    export(data, "w2", f"2,u,{DAY},A,1,gone")
    assert lines(data) == [("1", "A", 1), ("1", "B", 1)]


@pytest.mark.parametrize("order", ["1", ""])
def test_a_shop_without_a_paid_order_is_told_of_the_setting(data, order):
    use(data)
    export(data, "orders", f"{order},u,{DAY},A,1,pending")
    with pytest.raises(InputError, match=r"every order is unpaid.*ingest\.statuses"):
        data.ingest("activity")


def test_an_order_continues_into_the_next_batch(data, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_ROWS", 2)
    use(data)
    export(
        data,
        "orders",
        OTHER,
        f"{A},4",
        B_CONTINUES,
        A_CONTINUES,
        "1,,,C,15",
        f"3,u,{DAY},A,1,void",
        "3,,,B,1",
    )
    assert lines(data) == [("1", "A", 9), ("1", "A", 9), ("1", "B", 4.5), ("1", "C", 13.5), ("2", "C", 1)]


def test_weekly_exports_agree_with_a_model_of_the_shop_and_with_a_run_from_scratch(data, monkeypatch):
    monkeypatch.setattr(weeks, "SLICE_ROWS", 0)
    for module in (segments, slices):
        monkeypatch.setattr(module, "SEGMENT_ROWS", 1)
    opened, read = [], reading.read_batches
    monkeypatch.setattr(reading, "read_batches", lambda file: opened.append(file.name) or read(file))
    use(data)
    draw, shop, views = Random(1), {}, []
    for week in range(5):
        monday = datetime(2025, 3, 3) + timedelta(weeks=week)
        changed = draw.sample(sorted(shop), min(len(shop), 8))
        for number in changed:
            if shop[number]["state"] != "refunded":
                shop[number] |= draw.choice([{"state": "refunded"}, {"state": "paid", "items": "BB"}])
        for number in range(20 * week + 1, 20 * week + 21):
            shop[number] = {
                "user": f"u{draw.randrange(5)}",
                "time": monday + timedelta(days=draw.randrange(7)),
                "items": draw.choices("AB", k=draw.randint(1, 3)),
                "state": draw.choice(["paid", "paid", "pending"]),
            }
            changed.append(number)
        rows = [
            f"{number},{order['user']},{order['time']},{item},10,{order['state']},6"
            for number in changed
            for order in [shop[number]]
            for item in order["items"]
        ]
        views.append((None, f"page{week}", None))
        export(data, f"week{week}", *rows, f",u0,{monday},page{week}")
        opened.clear()
        paid = [
            (str(number), item, 10 - 6 / len(order["items"]))
            for number, order in shop.items()
            for item in order["items"]
            if order["state"] == "paid"
        ]
        assert Counter(lines(data)) == Counter(paid + views)
        assert opened == [f"shop/week{week}.csv"]
    table = data.facts("activity")
    data.forget()
    assert data.facts("activity") == table


def test_a_new_export_rewrites_only_the_weeks_whose_orders_changed(data, monkeypatch):
    monkeypatch.setattr(weeks, "SLICE_ROWS", 0)
    use(data)
    second = "3,u,2025-03-11 10:00,A,10,paid"
    export(data, "w1", A, second, NEWER)
    before = data.facts("activity").slices
    export(data, "w2", A, f"{second},,2", NEWER)
    after = data.facts("activity").slices
    assert [old == new for old, new in zip(before, after, strict=True)] == [True, False, True]


def test_shopify_values_are_net_of_what_came_off_the_goods(data):
    head = (
        "Name,Email,Created at,Lineitem name,Lineitem price,Lineitem quantity,Lineitem discount,"
        "Financial Status,Subtotal,Discount Amount,Refunded Amount"
    )
    orders = [
        ("#1", "code,10,2,0,paid,15,5,0"),
        ("#2", "free shipping,10,2,0,paid,20,7,0"),
        ("#3", "line discount in the total,10,2,4,paid,16,4,0"),
        ("#4", "line discount beside it,10,2,4,paid,14,2,0"),
        ("#5", "refund,10,2,0,partially_refunded,20,0,8"),
        ("#6", "cash on delivery,10,2,0,pending,20,0,0"),
    ]
    export(data, "orders", *(f"{name},a@x.example,{DAY},{rest}" for name, rest in orders), head=head)
    source = '[[ingest.sources]]\nfiles = "shop"\npreset = "shopify"'
    data.settings(source)
    assert [value for *_, value in lines(data)] == [15, 20, 16, 14, 12]
    data.settings(f'[ingest]\nstatuses = {{ pending = "paid" }}\n{source}')
    assert lines(data)[-1] == ("#6", "cash on delivery", 20)


@pytest.mark.parametrize(
    ("cell", "amount"),
    [
        *(
            (cell, "12.50")
            for cell in ("12.50 (EUR)", "(EUR) 12.50", "12,50 (€)", "$12.50 (USD)", "12.50 - EUR")
        ),
        ("Rs. 12.50/-", "12.50"),
        *(
            (cell, "-12.50")
            for cell in ("(12.50)", "(12.50) EUR", "$(12.50)", "(12.50 (EUR))", "-12.50 (EUR)")
        ),
        *((cell, "-12.50") for cell in ("12.50- EUR", "12,50 €-", "€ - 12,50", "\u201312.50")),
        ("12.50 (net)", spelling.UNREADABLE),
    ],
)
def test_only_a_minus_or_parentheses_around_the_amount_make_it_negative(cell, amount):
    assert spelling.number(cell, None) == amount
