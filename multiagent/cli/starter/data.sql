CREATE TABLE orders (id TEXT PRIMARY KEY COLLATE NOCASE, customer TEXT, item TEXT, status TEXT);
INSERT INTO orders VALUES
    ('A1001', 'u7', 'Desk lamp', 'shipped'),
    ('A1002', 'u7', 'Coffee mug', 'processing'),
    ('A2001', 'u8', 'Headphones', 'shipped');

CREATE TABLE invoices (id TEXT PRIMARY KEY COLLATE NOCASE, customer TEXT, amount REAL, status TEXT);
INSERT INTO invoices VALUES
    ('B501', 'u7', 35, 'paid'),
    ('B502', 'u7', 12, 'unpaid');
