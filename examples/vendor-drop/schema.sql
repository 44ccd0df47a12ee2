CREATE TABLE deliveries (delivery text PRIMARY KEY, shipped date NOT NULL, source_file text);
CREATE TABLE delivery_lines (
    delivery text REFERENCES deliveries,
    line integer,
    sku text NOT NULL,
    price numeric(10, 2) NOT NULL,
    PRIMARY KEY (delivery, line)
);
