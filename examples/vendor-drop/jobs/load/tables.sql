-- @description One table of deliveries and one of their lines. A later file corrects an earlier one.
-- @input files

-- @output deliveries
SELECT delivery, arg_max(shipped, filename) AS shipped, max(filename) AS source_file
FROM {{ files }}
GROUP BY delivery;

-- @output lines
SELECT delivery, line, sku, price
FROM {{ files }}
QUALIFY filename = max(filename) OVER (PARTITION BY delivery, line);

-- @message
SELECT 'info' AS level, count(*) || ' lines in ' || filename AS message FROM {{ files }} GROUP BY filename;
