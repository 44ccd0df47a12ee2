CREATE TABLE orders (id bigint, placed date, product text, amount numeric(10, 2));
