"""Ten turns of support: a clarifying question, a confirmed write, a two-part request and a 20 KB tool result.

The conversation is model-written and frozen. Do not change it to suit a framework.
"""

import json
from pathlib import Path

from benchmarks.peers.jobs import Job, Part, Specialist, Step, Turn
from benchmarks.peers.jobs import kitchen as shop

STYLE = "Use your tools for every fact and never guess an identifier: ask for it. Answer in two or three sentences."
WORKERS = (
    Specialist(
        "orders",
        "Order tracking, delivery options, address changes and cancellations.",
        "You handle orders and deliveries for Hearth, a kitchenware shop. Give the estimated delivery date when there "
        f"is one, and apologise for delays. An order that has shipped cannot be changed or cancelled. {STYLE}",
        (shop.track_order, shop.get_delivery_options, shop.change_address, shop.cancel_order),
    ),
    Specialist(
        "returns",
        "Returns of faulty or unwanted items, and the refunds for them.",
        "You handle returns and refunds for Hearth, a kitchenware shop. Check that an item can be returned before you "
        f"open a return. Faulty items go back free of charge; food cannot be returned. {STYLE}",
        (shop.check_return, shop.create_return, shop.get_refund_status),
    ),
    Specialist(
        "billing",
        "Card charges, invoices and payment disputes.",
        "You handle billing for Hearth, a kitchenware shop. Explain a charge before you offer to dispute it. Quote "
        f"amounts exactly, and never ask for a full card number. {STYLE}",
        (shop.list_transactions, shop.get_invoice, shop.dispute_charge),
    ),
    Specialist(
        "products",
        "Product details, prices, stock and restock dates.",
        "You advise on products for Hearth, a kitchenware shop. Give the item number and price of what you mention, "
        f"and offer the closest alternative if something is out of stock. {STYLE}",
        (shop.search_products, shop.get_product, shop.get_restock_date),
    ),
)

# The router's examples are those of another shop, written before this job. That shop has no billing worker.
OTHER = json.loads((Path(__file__).parents[2] / "routing_shop.json").read_text())["workers"]
EXAMPLES = {
    "orders": tuple(OTHER["orders"]["examples"]),
    "returns": tuple(OTHER["refunds"]["examples"]),
    "products": tuple(OTHER["products"]["examples"]),
    "billing": (
        "I was charged twice",
        "Send me a receipt",
        "Why did my payment fail?",
        "The amount on my bill is wrong",
        "I want to dispute a payment",
        "Show my recent payments",
        "I need a copy of my invoice",
    ),
}

TRACK = Part(
    "orders",
    "Find where order 48213, a coffee grinder, is and when it will arrive.",
    (Step("track_order", {"order_id": "48213"}, "PW90417733"),),
    "I'm sorry for the wait. Order 48213 was sent to the wrong depot and is now in Bristol with Parcelway, tracking "
    "number PW90417733. It should reach you on 12 June.",
    needs=("48213",),
)
SIGNATURE = Part(
    "orders",
    "Find whether the delivery of order 48213 needs a signature, and the options if the customer is out.",
    (Step("get_delivery_options", {"order_id": "48213"}, "signature_required"),),
    "Yes, this parcel needs a signature. If you are out, Parcelway can leave it with a neighbour or hold it at a "
    "pickup point for seven days.",
    needs=("48213",),
)
WHICH_ORDER = Part(
    "returns",
    "The customer wants to return a kettle whose lid does not close. They gave no order number for it.",
    (),
    "I'm sorry about the kettle, and I can arrange a free return. What is the number of the order that it came in?",
    needs=("kettle",),
)
RETURN = Part(
    "returns",
    "Open a return for the kettle in order 47102. Its lid does not close.",
    (
        Step("check_return", {"order_id": "47102"}, "KT-3105"),
        Step("create_return", {"order_id": "47102", "sku": "KT-3105", "reason": "Lid does not close"}, "RMA-66041"),
    ),
    "Your return RMA-66041 for the Alder electric kettle is open, and a prepaid label is in your email. You will get "
    "£49.00 back once we have it.",
    needs=("47102", "kettle", "lid"),
)
REFUND = Part(
    "returns",
    "Find when and how the refund for return RMA-66041 will be paid.",
    (Step("get_refund_status", {"return_id": "RMA-66041"}, "awaiting_parcel"),),
    "We inspect the kettle within two working days of its arrival and then refund your Visa ending 4417. Your bank "
    "can take up to five more working days to show it.",
    needs=("RMA-66041",),
)
CHARGE = Part(
    "billing",
    "Find what the charge of 14.90 on the customer's card late last year was for.",
    (Step("list_transactions", {}, "Coffee Club", find="14.90"),),
    "The £14.90 charge on 23 November was your Coffee Club annual membership. If you did not mean to join, I can "
    "open a dispute for you.",
    needs=("14.90",),
)
SEARCH = Step("search_products", {"query": "Brenna gooseneck kettle"}, "KT-5520")
STOCK = Part(
    "products",
    "Find whether the Brenna gooseneck kettle is in stock.",
    (SEARCH,),
    "The Brenna gooseneck kettle is in stock in steel (item KT-5520) at £58.00. The copper one is sold out.",
    needs=("Brenna",),
)
INVOICE = Part(
    "billing",
    "Get the VAT invoice for order 48213, the grinder.",
    (Step("get_invoice", {"order_id": "48213"}, "INV-30977"),),
    "The VAT invoice for order 48213 comes to £129.00, and you can download it at "
    "https://shop.example/invoices/INV-30977.",
    needs=("48213",),
)
INDUCTION = Part(
    "products",
    "Find whether the steel Brenna gooseneck kettle, item KT-5520, works on an induction hob.",
    (SEARCH, Step("get_product", {"sku": "KT-5520"}, "18/10 stainless")),
    "Yes, the steel Brenna works on induction, as well as on gas and ceramic hobs. Its base is 14 cm wide, so use a "
    "small ring.",
    needs=("Brenna",),
)

JOB = Job(
    "You lead customer support for Hearth, a kitchenware shop. The customer is signed in. Hand each request to the "
    "right specialist with the details that they need, in parallel when there are several, and never make up order, "
    "payment or product facts. Be warm and brief.",
    WORKERS,
    (
        Turn("Hi, I ordered a coffee grinder last week and it still hasn't turned up. It's order 48213.", (TRACK,)),
        Turn("Will someone have to be home to sign for it?", (SIGNATURE,)),
        Turn("OK. I also need to send back a kettle I got from you, the lid doesn't close properly.", (WHICH_ORDER,)),
        Turn("Just found the email, it's 47102.", (RETURN,), pauses=True),
        Turn("Yes please", (RETURN,)),
        Turn("How long until I get the money back?", (REFUND,)),
        Turn(
            "There's a 14.90 charge from you on my card late last year that I don't recognise. What was it?", (CHARGE,)
        ),
        Turn(
            "Ah, I forgot about that. Do you have the Brenna gooseneck kettle in stock? And can I get a VAT invoice "
            "for the grinder, order 48213?",
            (STOCK, INVOICE),
            f"{STOCK.answer} {INVOICE.answer}",
        ),
        Turn("Does the steel one work on an induction hob?", (INDUCTION,)),
        Turn("Great, that's everything. Thanks for your help!", (), "You're welcome! Enjoy the grinder when it comes."),
    ),
    writes=frozenset({"change_address", "cancel_order", "create_return", "dispute_charge"}),
    user="customer-7",
    examples=EXAMPLES,
    ran=shop.RAN,
)
