"""An invented shop, and its orders as several shop and payment systems export them.

Each function has one system's columns in its order and spelling, less some for addresses and cards. The layouts
come from public descriptions and samples, and none from a live shop. Amounts are kept in cents.
"""

import csv
import io
import random
from dataclasses import dataclass
from datetime import datetime, timedelta

PRODUCTS = {f"SKU-{number}": 500 + 350 * number for number in range(12)}


@dataclass(frozen=True)
class Customer:
    number: int
    email: str
    phone: str

    @property
    def name(self):
        return f"Pat Buyer{self.number % 50}"  # Names are not unique.


@dataclass(frozen=True)
class Line:
    sku: str
    quantity: int
    discount: int
    """The line's share of the order's discount."""

    @property
    def name(self):
        return f"Thing {self.sku[4:]}, large"

    @property
    def price(self):
        return PRODUCTS[self.sku]

    @property
    def gross(self):
        return self.price * self.quantity

    @property
    def net(self):
        return self.gross - self.discount


@dataclass(frozen=True)
class Order:
    number: int
    customer: Customer
    is_guest: bool
    time: datetime
    lines: tuple[Line, ...]
    shipping: int
    state: str
    """`paid`, `part refunded`, `refunded`, `pending` or `cancelled`."""

    @property
    def gross(self):
        return sum(line.gross for line in self.lines)

    @property
    def discount(self):
        return sum(line.discount for line in self.lines)

    @property
    def net(self):
        return self.gross - self.discount

    @property
    def tax(self):
        return self.net * 8 // 100

    @property
    def total(self):
        return self.net + self.shipping + self.tax

    @property
    def refund(self):
        return {"part refunded": 300, "refunded": self.total}.get(self.state, 0)

    @property
    def is_kept(self):
        return self.state in ("paid", "part refunded")


def invent_orders(count, customers):
    """Draw orders over twelve weeks. One product may stand on two lines, and a customer may first be a guest."""
    draw, orders = random.Random(0), []
    states = {"paid": 80, "part refunded": 5, "refunded": 5, "pending": 5, "cancelled": 5}
    minutes = sorted(draw.sample(range(84 * 24 * 60), count))
    for number, minute in enumerate(minutes, 1001):
        person = draw.randrange(1, customers + 1)
        percent = draw.choice([0, 0, 0, 10, 20])
        skus = draw.choices(list(PRODUCTS)[person % 2 :: 2], k=draw.choice([1, 1, 2, 3]))
        bought = [(sku, draw.choice([1, 1, 2, 3])) for sku in skus]
        orders.append(
            Order(
                number,
                Customer(person, f"buyer{person}@example.com", f"+1415555{person:04}"),
                is_guest=person % 5 == 0 or (person % 5 == 1 and minute < 30 * 24 * 60),
                time=datetime(2025, 1, 6) + timedelta(minutes=minute),
                lines=tuple(
                    Line(sku, units, PRODUCTS[sku] * units * percent // 100) for sku, units in bought
                ),
                shipping=draw.choice([0, 495]),
                state=draw.choices(list(states), list(states.values()))[0],
            )
        )
    return orders


def money(cents):
    return f"{cents / 100:.2f}"


def as_csv(header, rows):
    """Write rows that give only some of the header's columns. The others are blank."""
    text = io.StringIO()
    writer = csv.DictWriter(text, header.split(","))
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def status(order, paid, part_refunded, refunded, pending, cancelled):
    names = {"paid": paid, "part refunded": part_refunded, "refunded": refunded, "pending": pending}
    return names.get(order.state, cancelled)


def shopify(orders):
    """The admin's export of orders. Some buyers check out with a phone and no email."""
    header = (
        "Name,Email,Financial Status,Paid at,Fulfillment Status,Fulfilled at,Accepts Marketing,Currency,Subtotal,"
        "Shipping,Taxes,Total,Discount Code,Discount Amount,Shipping Method,Created at,Lineitem quantity,"
        "Lineitem name,Lineitem price,Lineitem compare at price,Lineitem sku,Lineitem requires shipping,"
        "Lineitem taxable,Lineitem fulfillment status,Billing Name,Billing Country,Billing Phone,Shipping Name,"
        "Shipping Country,Shipping Phone,Notes,Cancelled at,Payment Method,Refunded Amount,Vendor,Employee,"
        "Location,Device ID,Id,Tags,Risk Level,Source,Lineitem discount,Phone"
    )
    rows = []
    for order in orders:
        customer, time = order.customer, f"{order.time} +0000"
        first_line = {
            "Financial Status": status(order, "paid", "partially_refunded", "refunded", "pending", "voided"),
            "Accepts Marketing": "yes",
            "Currency": "USD",
            "Subtotal": money(order.net),
            "Shipping": money(order.shipping),
            "Taxes": money(order.tax),
            "Total": money(order.total),
            "Discount Amount": money(order.discount),
            "Billing Name": customer.name,
            "Billing Country": "US",
            "Cancelled at": time if order.state == "cancelled" else "",
            "Refunded Amount": money(order.refund),
            "Id": 5000000000 + order.number,
            "Phone": customer.phone,
        }
        for position, line in enumerate(order.lines):
            row = {
                "Name": f"#{order.number}",
                "Email": customer.email if customer.number % 10 else "",
                "Created at": time,
                "Lineitem quantity": line.quantity,
                "Lineitem name": line.name,
                "Lineitem price": money(line.price),
                "Lineitem sku": line.sku,
                "Lineitem discount": "0.00",
            }
            rows.append(row if position else row | first_line)
    return as_csv(header, rows)


def woocommerce(orders):
    """The extension Customer / Order / Coupon Export, with one row per item. A guest's id is 0."""
    header = (
        "order_id,order_number,order_date,status,shipping_total,shipping_tax_total,fee_total,fee_tax_total,tax_total,"
        "discount_total,order_total,refunded_total,order_currency,payment_method,shipping_method,customer_id,"
        "billing_first_name,billing_last_name,billing_company,billing_email,billing_phone,billing_postcode,"
        "billing_state,billing_country,shipping_country,customer_note,item_id,item_product_id,item_name,item_sku,"
        "item_quantity,item_subtotal,item_subtotal_tax,item_total,item_total_tax,item_refunded,item_refunded_qty,"
        "item_meta,shipping_items,fee_items,tax_items,coupon_items,refunds,order_notes,download_permissions"
    )
    rows = []
    for order in orders:
        for position, line in enumerate(order.lines):
            rows.append(
                {
                    "order_id": order.number,
                    "order_number": order.number,
                    "order_date": order.time,
                    "status": status(order, "completed", "processing", "refunded", "on-hold", "cancelled"),
                    "shipping_total": money(order.shipping),
                    "tax_total": money(order.tax),
                    "discount_total": money(order.discount),
                    "order_total": money(order.total),
                    "refunded_total": money(order.refund),
                    "order_currency": "USD",
                    "customer_id": 0 if order.is_guest else order.customer.number,
                    "billing_email": order.customer.email,
                    "billing_phone": order.customer.phone,
                    "billing_state": "CA",
                    "billing_country": "US",
                    "item_id": len(rows) + 1,
                    "item_product_id": 100 + int(line.sku[4:]),
                    "item_name": line.name,
                    "item_sku": line.sku,
                    "item_quantity": line.quantity,
                    "item_subtotal": money(line.gross),
                    "item_total": money(line.net),
                    "item_total_tax": money(line.net * 8 // 100),
                    "item_refunded": money(0 if position else min(order.refund, line.net)),
                    "item_refunded_qty": 0,
                    "refunds": f"total:{money(order.refund)}|reason:damaged" if order.refund else "",
                    "download_permissions": 0,
                }
            )
    return as_csv(header, rows)


def stripe(orders):
    """The dashboard's export of payments. Only some payments have an invoice, and a guest has no customer id."""
    header = (
        "id,Created date (UTC),Amount,Amount Refunded,Currency,Captured,Converted Amount,Converted Amount Refunded,"
        "Converted Currency,Description,Fee,Is Link,Mode,PaymentIntent ID,Payment Source Type,Refunded date (UTC),"
        "Statement Descriptor,Status,Seller Message,Taxes On Fee,Card ID,Card Name,Card Address State,Card Brand,"
        "Card CVC Status,Card Exp Year,Card Last4,Customer ID,Customer Description,Customer Email,Customer Phone,"
        "Disputed Amount,Dispute Date (UTC),Dispute Status,Invoice ID,Invoice Number,Checkout Session ID,"
        "Checkout Line Item Summary,Checkout Promotional Consent,Checkout Terms of Service Consent,"
        "Client Reference ID,Payment Link ID,UTM Campaign,UTM Source,Application Fee,Application ID"
    )
    rows = [
        {
            "id": f"ch_3P{order.number}",
            "Created date (UTC)": order.time,
            "Amount": money(order.total),
            "Amount Refunded": money(order.refund),
            "Currency": "usd",
            "Captured": str(order.state not in ("pending", "cancelled")).lower(),
            "Converted Amount": money(order.total),
            "Converted Amount Refunded": money(order.refund),
            "Converted Currency": "usd",
            "Description": order.lines[0].name,
            "Fee": money(order.total * 3 // 100),
            "Mode": "Live",
            "PaymentIntent ID": f"pi_3P{order.number}",
            "Refunded date (UTC)": order.time + timedelta(days=2) if order.refund else "",
            "Status": status(order, "Paid", "Paid", "Refunded", "requires_payment_method", "Failed"),
            "Card ID": f"pm_1P{order.customer.number}",
            "Card Name": order.customer.name,
            "Card Exp Year": 2029,
            "Customer ID": "" if order.is_guest else f"cus_P{order.customer.number}",
            "Customer Email": order.customer.email,
            "Invoice ID": f"in_1P{order.number}" if order.number % 3 == 0 else "",
            "UTM Campaign": "spring" if order.number % 4 == 0 else "",
        }
        for order in orders
    ]
    return as_csv(header, rows)


def magento(orders):
    """The export of the admin's grid of orders."""
    header = (
        "ID,Purchase Point,Purchase Date,Bill-to Name,Ship-to Name,Grand Total (Base),Grand Total (Purchased),Status,"
        "Billing Address,Shipping Address,Shipping Information,Customer Email,Customer Group,Subtotal,"
        "Shipping and Handling,Customer Name,Payment Method,Total Refunded"
    )
    rows = [
        {
            "ID": f"{order.number:09}",
            "Purchase Point": "Main Website\nMain Website Store\nDefault Store View",
            "Purchase Date": f"{order.time:%b %d, %Y %I:%M:%S %p}",
            "Bill-to Name": order.customer.name,
            "Ship-to Name": order.customer.name,
            "Grand Total (Base)": f"{order.total / 100:.4f}",
            "Grand Total (Purchased)": f"{order.total / 100:.4f}",
            "Status": status(order, "Complete", "Processing", "Closed", "Pending Payment", "Canceled"),
            "Billing Address": f"{order.customer.number} Main St,Springfield,Oregon,97477",
            "Customer Email": order.customer.email,
            "Customer Group": "NOT LOGGED IN" if order.is_guest else "General",
            "Subtotal": f"{order.gross / 100:.4f}",
            "Shipping and Handling": f"{order.shipping / 100:.4f}",
            "Customer Name": order.customer.name,
            "Payment Method": "Credit Card",
            "Total Refunded": f"{order.refund / 100:.4f}" if order.refund else "",
        }
        for order in orders
    ]
    return as_csv(header, rows)


def squarespace(orders):
    """The export of orders. An order's own cells are on its first line, and its subtotal is before the discount."""
    header = (
        "Order ID,Email,Financial Status,Paid at,Fulfillment Status,Fulfilled at,Currency,Subtotal,Shipping,Taxes,"
        "Amount Refunded,Total,Discount Code,Discount Amount,Shipping Method,Created at,Lineitem quantity,"
        "Lineitem name,Lineitem price,Lineitem sku,Lineitem variant,Lineitem requires shipping,Lineitem taxable,"
        "Lineitem fulfillment status,Billing Name,Billing Address1,Billing City,Billing Zip,Billing Province,"
        "Billing Country,Billing Phone,Shipping Name,Shipping Country,Shipping Phone,Cancelled at,Private Notes,"
        "Payment Method,Payment Reference"
    )
    rows = []
    for order in orders:
        time = f"{order.time} +0000"
        first_line = {
            "Financial Status": status(order, "PAID", "PAID", "refunded", "PENDING", "PAID"),
            "Paid at": "" if order.state == "pending" else time,
            "Fulfillment Status": "cancelled" if order.state == "cancelled" else "pending",
            "Currency": "USD",
            "Subtotal": money(order.gross),
            "Shipping": money(order.shipping),
            "Taxes": money(order.tax),
            "Amount Refunded": money(order.refund),
            "Total": money(order.total),
            "Discount Code": "SPRING" if order.discount else "",
            "Discount Amount": money(order.discount),
            "Created at": time,
            "Billing Name": order.customer.name,
            "Billing Country": "United States",
            "Billing Phone": order.customer.phone[2:],
            "Cancelled at": time if order.state == "cancelled" else "",
            "Payment Method": "Stripe",
            "Payment Reference": f"ch_1{order.number}",
        }
        for position, line in enumerate(order.lines):
            row = {
                "Order ID": f"{order.number:05}",
                "Email": order.customer.email,
                "Lineitem quantity": line.quantity,
                "Lineitem name": line.name,
                "Lineitem price": money(line.price),
                "Lineitem sku": line.sku,
                "Lineitem fulfillment status": "pending",
            }
            rows.append(row if position else row | first_line)
    return as_csv(header, rows)


def paypal(orders):
    """The Activity Download, which is the account's ledger.

    A refund is a later entry from the shop to the buyer, and refers to the payment. A cart's items are memos.
    The shop also pays suppliers and withdraws money.
    """
    header = (
        "Date,Time,TimeZone,Name,Type,Status,Currency,Gross,Fee,Net,From Email Address,To Email Address,"
        "Transaction ID,Shipping Address,Address Status,Item Title,Item ID,Shipping and Handling Amount,"
        "Insurance Amount,Sales Tax,Reference Txn ID,Invoice Number,Custom Number,Quantity,Receipt ID,Balance,"
        "Country,Contact Phone Number,Subject,Note,Country Code,Balance Impact"
    )
    shop, entries = "till@shop.example", []

    def add(time, kind, cents, payer, payee, **cells):
        fee = -cents * 3 // 100 if payee == shop else 0
        row = {
            "Date": f"{time:%m/%d/%Y}",
            "Time": f"{time:%H:%M:%S}",
            "TimeZone": "GMT",
            "Type": kind,
            "Status": "Completed",
            "Currency": "USD",
            "Gross": money(cents),
            "Fee": money(fee),
            "Net": money(cents + fee),
            "From Email Address": payer,
            "To Email Address": payee,
            "Transaction ID": f"9X{len(entries):015}",
            "Balance Impact": "Credit" if cents > 0 else "Debit",
        }
        entries.append((time, row | {name.replace("_", " "): cell for name, cell in cells.items()}))

    for order in orders:
        buyer, payment = order.customer, f"5A{order.number:015}"
        shared = {
            "Name": buyer.name,
            "Transaction_ID": payment,
            "Status": status(order, "Completed", "Completed", "Completed", "Pending", "Denied"),
            "Contact_Phone_Number": buyer.phone[2:],
        }
        add(
            order.time,
            "Express Checkout Payment" if order.number % 2 else "Website Payment",
            order.total,
            buyer.email,
            shop,
            Item_Title=", ".join(line.name for line in order.lines),
            Item_ID=", ".join(line.sku for line in order.lines),
            Shipping_and_Handling_Amount=money(order.shipping),
            Sales_Tax=money(order.tax),
            Quantity=sum(line.quantity for line in order.lines),
            **shared,
        )
        for line in order.lines if order.number % 2 else ():
            item = {"Item_Title": line.name, "Item_ID": line.sku, "Quantity": line.quantity}
            add(
                order.time,
                "Shopping Cart Item",
                line.net,
                buyer.email,
                shop,
                Balance_Impact="Memo",
                **item,
                **shared,
            )
        later = order.time + timedelta(days=2)
        if order.refund:
            add(
                later,
                "Payment Refund",
                -order.refund,
                shop,
                buyer.email,
                Name=buyer.name,
                Reference_Txn_ID=payment,
            )
        if order.number % 40 == 0:
            add(later, "General Withdrawal", -50000, shop, "")
            add(later, "General Payment", -12000, shop, "sales@supplier.example", Name="Supplier")
    return as_csv(header, [row for _, row in sorted(entries, key=lambda entry: entry[0])])
