-- Made-up sales. Days count from last week's Monday, so that the report is the same whenever it is run.
CREATE TABLE sales (id TEXT PRIMARY KEY, customer TEXT NOT NULL, total REAL NOT NULL, day TEXT NOT NULL);
INSERT INTO sales
SELECT column1, column2, column3, date('now', 'localtime', 'weekday 0', (column4 - 13) || ' days')
FROM (VALUES
    ('S101', 'Delta Tiles', 9000, -1),
    ('S102', 'Acme Foods', 1200, 0),
    ('S103', 'Birch Books', 2500, 2),
    ('S104', 'Cedar Cafe', 300, 3),
    ('S105', 'Acme Foods', 3100, 6),
    ('S106', 'Elm Garage', 7000, 7));
