-- @kind source
-- @description Yesterday's orders, chosen on the server
-- @param shop: connection = "shop"

-- @output orders on shop
SELECT id, placed, product, amount FROM orders WHERE placed = {{ run_date }} - 1 ORDER BY id;
