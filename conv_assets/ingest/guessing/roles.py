"""What exports call the columns that we need. A name only makes a column a candidate: its cells must agree."""

import re
from dataclasses import dataclass
from functools import cached_property

from conv_assets.ingest.columns import squashed
from conv_assets.ingest.formats.nested import EACH
from conv_assets.ingest.guessing.column import Column, words_of

_DECORATION = re.compile(r"^(attributes|properties|property|traits|fields|data)_|_(utc|gmt)$")
_REMARK = re.compile(r"\s*\(.*\)\s*$")


@dataclass(frozen=True)
class Role:
    """The names of the columns that play one role."""

    names: str
    """Whole names, the likeliest first. Case, punctuation and a closing remark such as `(UTC)` do not matter."""
    words: str = ""
    """A regular expression for whole words that make any other name a weaker candidate."""
    unless: str = ""
    """A regular expression for whole words that rule such a weaker candidate out."""

    @cached_property
    def _ranks(self) -> dict[str, int]:
        return {squashed(name): rank for rank, name in enumerate(self.names.split())}

    def rank(self, column: Column) -> int | None:
        """Return how likely the column's name is for this role, from 0 for the likeliest, or None if it is not."""
        bare = _DECORATION.sub("", words_of(_REMARK.sub("", column.name.rpartition(EACH)[2])))
        for name in (column.name, bare):
            if squashed(name) in self._ranks:
                return self._ranks[squashed(name)]
        if self.words and column.is_named(self.words) and not self.rules_out(column):
            return len(self._ranks)
        return None

    def knows(self, column: Column) -> bool:
        """Tell whether the column has one of the whole names."""
        return self.rank(column) not in (None, len(self._ranks))

    def rules_out(self, column: Column) -> bool:
        """Tell whether the column's name has a word that excludes it from this role."""
        return bool(self.unless) and column.is_named(self.unless)


_ID = "(id|no|nr|num|number|key|code|ref|uuid|guid)"
_NOT_THE_CUSTOMER = (
    "staff|employee|agent|admin|owner|manager|rep|salesperson|cashier|seller|merchant|vendor|supplier|store|shop"
    "|sender|recipient|referrer|referred|affiliate|by|support|company|gift"
)
_NOT_THE_VALUE = (
    "tax|taxes|vat|shipping|delivery|postage|handling|fees?|discounts?|coupon|refunds?|refunded|disputed|tip|weight"
    "|qty|quantity|count|items|orders|units|spent|spend|lifetime|compare|list|cost|due|balance|outstanding|credit"
    "|gift|shipped|points|currency|id|code|type|status|date|field|custom|percent|rate|average|avg"
)
_NOT_AN_AMOUNT = (
    "code|codes|name|id|type|reason|status|date|at|time|tax|qty|quantity|count|shipping|delivery|fee"
)

CUSTOMER = Role(
    "user_id customer_id customer_no customer_number cust_id buyer_id member_id shopper_id person_id profile_id "
    "contact_id subscriber_id client_id household_id household_key account_id distinct_id kundennummer kundennr "
    "customer_user customer buyer user uid kunde client cliente",
    words=f"(customer|cust|buyer|shopper|member|client|cliente|person|user|loyalty|donor|guest|kunden?)_(\\w+_)?{_ID}"
    f"|{_ID}_(customer|client|cliente)",
    unless=f"{_NOT_THE_CUSTOMER}|group|type|segment|tax|vat|phone|zip|postal|country|address|order|session|pseudo"
    "|anonymous|reference|po|ip|status|level|tier",
)
CUSTOMER_NAME = Role("customer_name buyer_name client_name billing_name bill_to_name username full_name")
ANONYMOUS = Role(
    "anonymous_id anon_id cookie_id cookie visitor_id user_pseudo_id domain_userid full_visitor_id browser_id "
    "ga_client_id client_id device_id",
    words=f"(anonymous|anon|cookie|visitor)_{_ID}",
)
OTHER_ID = Role(
    "other_id previous_id alias_id alias linked_id old_id merged_id duplicate_id secondary_id",
    words=f"(other|previous|old|former|merged|duplicate|secondary|alias|linked)_\\w+_{_ID}",
)
EMAIL = Role(
    "email email_address customer_email buyer_email billing_email contact_email user_email",
    words="e?_?mail|correo|courriel",
    unless=_NOT_THE_CUSTOMER,
)
PHONE = Role(
    "phone phone_number customer_phone buyer_phone billing_phone mobile mobile_phone mobile_number telephone",
    words="(tele)?phone|mobile|cell|tel|telefon(nummer|o)?|msisdn|sms_number",
    unless=_NOT_THE_CUSTOMER,
)
PERSONAL = Role("first_name last_name gender sex age birthday birth_date date_of_birth dob")
COUNTRY = Role("country billing_country customer_country")
TIME = Role(
    "timestamp event_time event_timestamp invoice_date order_date ordered_at purchase_date purchased_at sale_date "
    "transaction_timestamp transaction_date occurred_at created_at created_date date_created created paid_at "
    "date_time bestelldatum time date datum ts",
    words="date|time|timestamp|datetime|at|ts|dt|day|when|datum|fecha",
    unless="birth|birthday|dob|born|updated|modified|changed|ship|shipped|shipping|delivery|delivered|fulfilled"
    "|refund|refunded|cancell?ed|dispute|due|expir\\w+|end|last|first|since|signup|sign_up|regist\\w+|joined|optin"
    "|confirm|export|exported|synced|loaded|valid",
)
KIND = Role(
    "kind event event_type event_name action activity activity_type metric metric_name type transaction_type"
)
ITEM = Role(
    "item_id goal_item sku variant_sku item_sku product_sku stock_code product_id product_code article_id item_code "
    "artikelnummer asin variant_id item product",
    words=f"sku|(product|article|listing)_{_ID}",
    unless="parent|type|category|group|tax",
)
TEXT = Role(
    "text product_name item_name product_title description page_title title search_term query bezeichnung headline",
    words="(product|item|lineitem|items|products|article)_(name|title|description)",
)
CATEGORY = Role("category product_category category_name category_code category_id product_type department")
URL = Role("url page_url page_location landing_url landing_page final_url link")
CAMPAIGN = Role("campaign_id line_item_id campaign campaign_name")
CREATIVE = Role("creative_id ad_id creative")
ORDER = Role(
    "order_id order_no order_number invoice_no invoice_id invoice_number invoice order transaction_id basket_id "
    "receipt_id payment_id charge_id bestellnummer increment_id",
    words=f"(order|invoice|receipt|transaction|txn|basket|purchase|sale|booking|payment)_({_ID}|reference)",
    unless="item|line|status|type|method|parent|original|customer|user|reference_txn",
)
ROW_ID = Role("id entity_id number reference")
STATUS = Role(
    "financial_status payment_status order_status transaction_status status post_status order_state state",
)
CANCELLED_AT = Role("cancelled_at canceled_at cancelled_date cancel_date date_cancelled")
QUANTITY = Role(
    "quantity qty units menge qty_ordered",
    words="quantity|qty",
    unless="refund|refunded|returned|shipped|cancell?ed|invoiced|stock|inventory|total|fulfillable",
)
PRICE = Role(
    "unit_price price item_price product_price item_cost einzelpreis preis",
    words="price|preis|precio|prix",
    unless=f"{_NOT_THE_VALUE}|total|subtotal|original|regular|retail",
)
TOTAL = Role(
    "value line_total item_total row_total line_amount net_sales total_price total order_total grand_total "
    "total_amount amount revenue sales_value sales umsatz betrag gross gross_sales",
    words="total|amount|revenue|sales|value|importe|montant",
    unless=f"{_NOT_THE_VALUE}|sub_?total",
)
SUBTOTAL = Role(
    "item_subtotal line_subtotal subtotal order_subtotal subtotal_price", words="sub_?total", unless="tax"
)
DISCOUNT = Role(
    "discount discount_amount discount_total total_discount total_discounts discounts order_discount "
    "line_discount item_discount rabatt",
    words="discounts?|coupon_(amount|value)",
    unless=f"{_NOT_AN_AMOUNT}|after|before|price",
)
REFUND = Role(
    "refunded_amount amount_refunded refund_amount total_refunded refunded_total refund refunds refunded",
    words="refunds?|refunded",
    unless=f"{_NOT_AN_AMOUNT}|after|before",
)
SHIPPING = Role(
    "shipping shipping_total shipping_amount shipping_cost total_shipping shipping_and_handling",
    words="shipping_(cost|price|fee|charge|rate|amount)|order_shipping|postage|delivery_(cost|fee|charge)",
)
TAX = Role(
    "tax taxes tax_total total_tax tax_amount sales_tax vat", words="(tax|vat)_(amount|total)|sales_tax"
)
CURRENCY = Role("currency currency_code order_currency")

DESCRIBING = (KIND, ITEM, TEXT, CATEGORY, URL, CAMPAIGN, CREATIVE, COUNTRY, STATUS, CURRENCY)
AMOUNTS = (QUANTITY, PRICE, TOTAL, SUBTOTAL, DISCOUNT, REFUND, SHIPPING, TAX)
ALL = (CUSTOMER, ANONYMOUS, OTHER_ID, EMAIL, PHONE, TIME, ORDER, ROW_ID, *DESCRIBING, *AMOUNTS)

# Words in the names of files.
OPT_OUT_FILES = (
    r"opt(ed)?_?outs?|unsub[a-z]*|suppress[a-z]*|do_?not_?(contact|call|e?mail|text|sell|share|target|market|track)"
    r"|dnc|bl[ao]ck_?list(ed)?|abmeldungen"
    r"|cleaned_(members|audience|segment|email_audience|contacts)_export|(hard|e?mail)_?bounces|bounced|complaints?_list"
    r"|spam_(reports|complaints)"
)
CONSENT_FILES = "consents?|opt_?ins?|permissions?|gdpr"
PEOPLE_FILES = "users?|customers?|contacts?|members?|profiles?|subscribers?|clients?|people|persons?|kunden"
PRODUCT_FILES = "products?|items?|skus?|catalog(ue)?|campaigns?|goals?|listings?|artikel"
ORDER_FILES = "orders?|purchases?|sales|payments?|transactions?|invoices?|charges|bestellungen"
LINK_FILES = (
    "identit(y|ies)|identifies|alias(es)?|links?|stitch[a-z]*|merges?|crosswalk|id_(map|mapping|graph|pairs)"
)
