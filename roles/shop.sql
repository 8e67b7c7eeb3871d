-- A made-up shop. Customer u7 has an order in each state; u8 is there to be kept apart from u7.
-- Dates are relative to the day of seeding, so that the refund window holds whenever it is run.

CREATE TABLE customers (id TEXT PRIMARY KEY, name TEXT NOT NULL);
INSERT INTO customers VALUES ('u7', 'Alex'), ('u8', 'Lin');

CREATE TABLE products (
    sku TEXT PRIMARY KEY COLLATE NOCASE,
    name TEXT NOT NULL,
    name_zh TEXT NOT NULL,
    price REAL NOT NULL,
    stock INTEGER NOT NULL CHECK (stock >= 0)
);
INSERT INTO products VALUES
    ('P100', 'Desk lamp', '台灯', 35, 12),
    ('P200', 'Kettle', '水壶', 49, 7),
    ('P300', 'Headphones', '耳机', 180, 3),
    ('P400', 'Backpack', '背包', 60, 0),
    ('P500', 'Coffee mug', '咖啡杯', 12, 40);

CREATE TABLE orders (
    id TEXT PRIMARY KEY COLLATE NOCASE,
    customer TEXT NOT NULL REFERENCES customers,
    sku TEXT NOT NULL REFERENCES products,
    quantity INTEGER NOT NULL CHECK (quantity > 0),
    total REAL NOT NULL,
    status TEXT NOT NULL CHECK (status IN ('processing', 'shipped', 'delivered', 'cancelled', 'refunded')),
    address TEXT NOT NULL
);
CREATE INDEX orders_by_customer ON orders (customer);
INSERT INTO orders VALUES
    ('A1001', 'u7', 'P100', 1, 35, 'shipped', '12 Elm Street, Springfield'),
    ('A1002', 'u7', 'P500', 2, 24, 'processing', '12 Elm Street, Springfield'),
    ('A1003', 'u7', 'P200', 1, 49, 'delivered', '12 Elm Street, Springfield'),
    ('A1004', 'u7', 'P300', 1, 180, 'delivered', '12 Elm Street, Springfield'),
    ('A1005', 'u7', 'P400', 1, 60, 'delivered', '12 Elm Street, Springfield'),
    ('A2001', 'u8', 'P300', 1, 180, 'shipped', '杭州市示例路 8 号'),
    ('A2002', 'u8', 'P200', 1, 49, 'processing', '杭州市示例路 8 号'),
    ('A2003', 'u8', 'P100', 1, 35, 'delivered', '杭州市示例路 8 号');

CREATE TABLE shipments (
    order_id TEXT PRIMARY KEY COLLATE NOCASE REFERENCES orders,
    carrier TEXT NOT NULL,
    location TEXT NOT NULL,
    arrival TEXT NOT NULL
);
INSERT INTO shipments VALUES
    ('A1001', 'Swift Post', 'Denver depot', date('now', '+2 days')),
    ('A1003', 'Swift Post', 'front door', date('now', '-5 days')),
    ('A1004', 'Blue Parcel', 'front door', date('now', '-3 days')),
    ('A1005', 'Blue Parcel', 'front door', date('now', '-90 days')),
    ('A2001', 'Jade Express', 'Suzhou depot', date('now', '+1 day')),
    ('A2003', 'Jade Express', 'front door', date('now', '-2 days'));

CREATE TABLE refunds (
    order_id TEXT PRIMARY KEY COLLATE NOCASE REFERENCES orders,
    amount REAL NOT NULL,
    paid TEXT NOT NULL DEFAULT (date('now'))
);

-- What the analyst role shows to a customer. It supplies current_user().
CREATE VIEW my_orders AS
    SELECT id AS order_id, name AS item, quantity, total, status
    FROM orders JOIN products USING (sku) WHERE customer = current_user();
