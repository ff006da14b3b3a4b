"""`init` decides from the cells as well as the names what a file of orders or products holds."""

import json
import random
import tomllib

import pytest

from conv_assets.ingest import check_input, init_settings
from conv_assets.project.basics.errors import InputError


def revenue(data):
    return round(sum(value for (value,) in data.rows("activity", "value")), 2)


@pytest.mark.parametrize("name", ["Created date (UTC)", "Placed", "Zeitpunkt", "date_created_gmt"])
def test_the_time_is_found_by_its_cells(data, name):
    rows = "c1,1980-05-05,2025-03-09,10:00,2025-03-01 10:00,20.00\n"
    data.put("payments.csv", f"Customer ID,Birthday,Date Shipped,Time,{name},Amount\n{rows}")
    init_settings(data.project)
    assert data.rows("activity", "user_id", "timestamp", "value") == [("c1", "2025-03-01T10:00:00", 20)]


@pytest.mark.parametrize(("column", "person"), [("customer_id", "c{}"), ("email", "u{}@example.com")])
def test_a_member_of_staff_is_not_the_customer(data, column, person):
    rows = "".join(f"{n},{30 + n % 2},{person.format(n)},2025-03-0{n},20.00\n" for n in range(1, 9))
    data.put("till.csv", f"id,user_id,{column},created_at,total_price\n{rows}")
    assert '"user_id" is not taken for the customer' in init_settings(data.project)
    assert data.rows("activity", "user_id") == [(person.format(n),) for n in range(1, 9)]


def test_the_customer_and_the_order_are_told_by_how_they_repeat(data):
    draw, lines = random.Random(0), []
    for order in range(60):
        customer, time = f"K{draw.randrange(25)}", f"2025-03-{order % 28 + 1:02} {order // 28 + 9}:00"
        lines += [(f"B{order}", customer, time, f"A{item}") for item in draw.sample(range(40), order % 3 + 1)]
    rows = "".join(
        f"{order},{item},F{len(time) % 2},{customer},{time},5.00\n" for order, customer, time, item in lines
    )
    data.put("kasse.csv", f"Beleg,Ware,Filiale,Konto,Wann,Betrag\n{rows}")
    said = init_settings(data.project)
    assert '"Konto" repeats like one' in said
    assert '"Beleg" repeats like one' in said
    assert set(data.rows("activity", "order_id", "user_id")) == {line[:2] for line in lines}


@pytest.mark.parametrize(
    ("content", "missing"),
    [
        ("campaign_id,timestamp,event\nc,2025-03-01,open\nc,2025-03-02,open\n", "no column names the user"),
        ("order_id,customer_id,sku,amount\n1,c1,K1,20.00\n", "no column holds a date"),
        ("order_id,sku,quantity\n1,K1,2\n", "no column names the user"),
        ("who when what\nAnn Lee 2025-03-01 K1\n", "separate them by commas"),
        ("what,why\nthis,that\n", "Nor does any name a campaign or a product"),
    ],
)
def test_a_file_that_fits_no_table_is_left_out_with_what_it_lacks(data, content, missing):
    data.put("export.csv", content)
    said = init_settings(data.project).splitlines()[0]
    assert said.startswith("export.csv: left out")
    assert missing in said
    assert tomllib.loads((data.path / "settings.toml").read_text()) == {}


def test_a_list_of_customers_with_dates_and_totals_is_no_log(data):
    data.put("export.csv", "Customer ID,Created at,Total Spent,Last Order ID\nc1,2024-01-01,90.00,17\n")
    assert "export.csv: users" in init_settings(data.project)


def test_a_file_without_a_header(data):
    data.put("sales.csv", "ann@example.com,2025-03-01,9.50\nbo@example.com,2025-03-02,20.00\n")
    init_settings(data.project)
    assert data.rows("activity", "user_id", "value") == [("ann@example.com", 9.5), ("bo@example.com", 20)]


def test_orders_that_look_alike_are_both_kept(data):
    data.put("orders.csv", "id,customer_id,date,amount\n1,7,2025-03-01,30.00\n2,7,2025-03-01,30.00\n")
    init_settings(data.project)
    assert revenue(data) == 60


def test_a_failed_attempt_does_not_share_an_order_with_the_payment(data):
    rows = "ch_1,in_1,c1,2025-03-01 10:00,Failed,15.00\nch_2,in_1,c1,2025-03-01 10:00,Paid,15.00\n"
    data.put("payments.csv", f"id,Invoice ID,Customer ID,Created,Status,Amount\n{rows}")
    init_settings(data.project)
    assert data.rows("activity", "order_id", "value") == [("ch_2", 15)]


def test_unpaid_orders_are_left_out_and_an_unclear_status_is_asked_for(data):
    statuses = ["wc-completed", "Shipped by DHL", "wc-pending", "trash", "Cancelled by buyer", "Stage 4"]
    rows = "".join(f"{n},c{n},2025-03-0{n},{status},20.00\n" for n, status in enumerate(statuses, 1))
    data.put("orders.csv", f"order_id,customer_id,date,status,total\n{rows}")
    assert 'whose "status" is Stage 4?' in init_settings(data.project)
    with pytest.raises(InputError, match="statuses"):
        data.ingest("activity")
    path = data.path / "settings.toml"
    path.write_text(path.read_text().replace("\nstatuses = {", '\nstatuses = { "Stage 4" = "paid",'))
    assert data.rows("activity", "user_id") == [("c1",), ("c2",), ("c6",)]


def test_a_paid_order_that_another_column_calls_cancelled_is_left_out(data):
    rows = (
        "1,c1,2025-03-01,paid,open,\n2,c2,2025-03-01,paid,cancelled,\n3,c3,2025-03-01,paid,open,2025-03-02\n"
    )
    data.put("orders.csv", f"order_id,customer_id,date,payment_status,order_status,cancelled_at\n{rows}")
    init_settings(data.project)
    assert data.rows("activity", "user_id") == [("c1",)]


# Order 1 is two kettles at 20 and a pot at 10, less 5 off, and 4 is refunded. Order 2 is a pot. Shipping is 3.
# So the goods brought in 51, and the whole orders 57.
AMOUNTS = {
    "unit prices, the order's amounts on its first line": (
        "sku,quantity,price,discount,shipping,total,refunded",
        ["K,2,20,5,3,48,4", "P,1,10,,,,", "P,1,10,0,3,13,0"],
        51,
    ),
    "unit prices, the order's amounts repeated": (
        "sku,quantity,price,discount,shipping,total,refunded",
        ["K,2,20,5,3,48,4", "P,1,10,5,3,48,4", "P,1,10,0,3,13,0"],
        51,
    ),
    "unit prices that are already net": (
        "sku,quantity,price,discount,shipping,total,refunded",
        ["K,2,18,5,3,48,4", "P,1,9,5,3,48,4", "P,1,10,0,3,13,0"],
        51,
    ),
    "a discount on each line, with a minus": (
        "sku,quantity,price,discount,order_refund",
        ["K,2,20,-4,4", "P,1,10,-1,4", "P,1,10,0,0"],
        51,
    ),
    "line totals that are already net": (
        "sku,quantity,price,discount,line_total,order_refund",
        ["K,2,20,4,36,4", "P,1,10,1,9,4", "P,1,10,0,10,0"],
        51,
    ),
    "line totals before the order's discount": (
        "sku,line_total,order_discount,shipping,order_total,order_refund",
        ["K,40,5,3,48,4", "P,10,5,3,48,4", "P,10,0,3,13,0"],
        51,
    ),
    "an order's discount that includes those of its lines": (
        "sku,quantity,price,item_discount,total_discount,order_total,order_refund",
        ["K,2,20,4,5,45,4", "P,1,10,0,5,45,4", "P,1,10,0,0,10,0"],
        51,
    ),
    "an order's discount besides those of its lines": (
        "sku,quantity,price,item_discount,order_discount,order_total,order_refund",
        ["K,2,20,4,1,45,4", "P,1,10,0,1,45,4", "P,1,10,0,0,10,0"],
        51,
    ),
    "a rate of discount beside net sales": (
        "sku,quantity,discount,sales,order_refund",
        ["K,2,0.1,36,4", "P,1,0.1,9,4", "P,1,0,10,0"],
        51,
    ),
    "only the order's total, on its first line": (
        "sku,discount,total,refunded",
        ["K,5,48,4", "P,,,", "P,0,13,0"],
        57,
    ),
    "prices that are those of whole lines": (
        "sku,quantity,price,discount,order_refund",
        ["P,4,40,4,4", "K,1,10,1,4", "P,1,10,0,0"],
        51,
    ),
    "sales that are net of refunds too": (
        "sku,gross_sales,discounts,refunds,net_sales",
        ["K,40,-4,-4,32", "P,10,-1,0,9", "P,10,0,0,10"],
        51,
    ),
}


@pytest.mark.parametrize("layout", AMOUNTS)
def test_a_discount_or_refund_is_taken_off_once(data, layout):
    columns, lines, expected = AMOUNTS[layout]
    orders = ["1,c1,2025-03-01", "1,c1,2025-03-01", "2,c2,2025-03-02"]
    rows = "".join(f"{order},{line}\n" for order, line in zip(orders, lines, strict=True))
    data.put("orders.csv", f"order_id,customer_id,date,{columns}\n{rows}")
    init_settings(data.project)
    assert round(sum(value or 0 for (value,) in data.rows("activity", "value")), 2) == expected


def test_a_total_is_taken_to_be_net_and_the_doubt_is_said(data):
    data.put("orders.csv", "order_id,customer_id,date,discount,total\n1,c1,2025-03-01,5.00,45.00\n")
    assert '"total" is taken to be after the discount in "discount"' in init_settings(data.project)
    assert revenue(data) == 45


def test_a_count_is_not_taken_for_the_total(data):
    header = "Order ID,Customer ID,Order Date,Total Shipped,Tax Total,Order Total (inc tax)"
    data.put("orders.csv", f"{header}\n1,c1,2025-03-01,3,5.00,45.00\n")
    init_settings(data.project)
    assert revenue(data) == 45


def test_a_discount_that_no_column_gives_is_reported(data):
    rows = "1,c1,2025-03-01,K,2,20.00,45.00\n1,c1,2025-03-01,P,1,10.00,45.00\n"
    data.put("orders.csv", f"order_id,customer_id,date,sku,qty,price,total\n{rows}")
    assert 'come to more than "total"' in init_settings(data.project)


def test_an_orders_total_is_not_counted_once_for_each_line(data):
    rows = "1,c1,2025-03-01,K,48.00\n1,c1,2025-03-01,P,48.00\n"
    data.put("orders.csv", f"order_id,customer_id,date,sku,order_total\n{rows}")
    assert "repeats the whole order's amount on each line" in init_settings(data.project)
    assert data.rows("activity", "item_id", "value") == [("K", None), ("P", None)]


@pytest.mark.parametrize(("column", "expected"), [("Converted Amount", 30), ("Fee", 1510)])
def test_several_currencies_are_converted_or_reported(data, column, expected):
    rows = "1,c1,2025-03-01,10.00,usd,10.00\n2,c2,2025-03-01,1500,jpy,20.00\n"
    data.put("payments.csv", f"id,Customer ID,Created,Amount,Currency,{column}\n{rows}")
    said = init_settings(data.project)
    assert ("has several currencies" in said) == (column == "Fee")
    assert revenue(data) == expected


def test_a_ledger_gives_its_sales_as_purchases(data):
    entries = [("Sale", "20.00"), ("Refund", "20.00"), ("Payout", "90.00"), ("Payment", "10.00")]
    rows = "".join(f"t{n},c{n},2025-03-0{n},{kind},{amount}\n" for n, (kind, amount) in enumerate(entries, 1))
    data.put("ledger.csv", f"Transaction ID,Customer ID,Date,Type,Amount\n{rows}")
    init_settings(data.project)
    assert data.rows("activity", "kind", "value") == [("purchase", 10), ("purchase", 20)]


def test_orders_with_nested_lines(data):
    lines = [{"sku": "K", "quantity": 2, "price": "20.00"}, {"sku": "P", "quantity": 1, "price": "10.00"}]
    orders = [
        {
            "id": 1,
            "customer": {"id": 71},
            "total_discounts": "5.00",
            "total_price": "45.00",
            "line_items": lines,
        },
        {
            "id": 2,
            "customer": None,
            "total_discounts": "0.00",
            "total_price": "10.00",
            "line_items": lines[1:],
        },
    ]
    shared = [{"email": f"u{n}@example.com", "created_at": f"2025-03-0{n}T10:00:00Z"} for n in (1, 2)]
    data.put("orders.jsonl", "\n".join(json.dumps(a | b) for a, b in zip(orders, shared, strict=True)))
    init_settings(data.project)
    assert data.rows("activity", "user_id", "item_id", "value") == [
        ("71", "K", 36),
        ("71", "P", 9),
        ("u2@example.com", "P", 10),
    ]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "products_export_1.csv",
            "Handle,Title,Product Category,Variant SKU,Variant Price,Image Src\n"
            "kettle,Kettle,,K1,20.00,k1.jpg\nkettle,,,,,k2.jpg\nkettle,,,K2,22.00,\npot,Pot,Home,P1,9.00,p1.jpg\n",
        ),
        (
            "wc-product-export.csv",
            "ID,Type,SKU,Name,Date sale price starts,Regular price\n"
            "10,variable,,Kettle,,\n11,variation,K1,Kettle S,2025-01-01,20\n12,variation,K2,Kettle L,,22\n"
            "13,simple,P1,Pot,,9\n",
        ),
        (
            "catalog.csv",
            "product_id,sku,name,created_at,contact\n"
            + "".join(
                f"{n},{sku},Thing,2024-01-0{n},x@example.com\n" for n, sku in enumerate(("K1", "K2", "P1"), 1)
            ),
        ),
    ],
)
def test_a_shops_products_give_a_goal_for_each_sku(data, name, content):
    rows = "1,c1,2025-03-01,501,11,K1\n2,c2,2025-03-01,502,11,K1\n2,c2,2025-03-01,503,13,P1\n"
    data.put("orders.csv", f"order_id,customer_id,date,item_id,item_product_id,item_sku\n{rows}")
    data.put(name, content)
    init_settings(data.project)
    data.ingest("activity")
    assert data.rows("campaigns", "campaign_id", "goal_item") == [("K1", "K1"), ("K2", "K2"), ("P1", "P1")]
    assert data.rows("ad_events", "user_id", "campaign_id") == [("c1", "K1"), ("c2", "K1"), ("c2", "P1")]
    assert check_input(data.project).passed


def test_names_and_cells_stay_text_in_the_settings(data):
    column, status = 'Order "No"\\ #', 'Shipped"\n[audience]\nshare = 1 #\x1b'
    data.put(
        "o\"r'ders.parquet", {column: ["1"], "customer": ["c1"], "date": ["2025-03-01"], "status": [status]}
    )
    data.put(
        "unclear.parquet",
        {"order": ["1"], "customer": ["c1"], "date": ["2025-03-01"], "status": ["?\nx = 1"]},
    )
    assert "\x1b" not in init_settings(data.project)
    settings = tomllib.loads((data.path / "settings.toml").read_text())
    source = settings["ingest"]["sources"][0]
    assert list(settings) == ["ingest"]
    assert (source["columns"]["order_id"], source["statuses"]) == (column, {status: "paid"})
    assert "x" not in settings["ingest"]["sources"][1]
