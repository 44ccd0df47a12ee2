-- @kind export
-- @input orders
-- @param chat: request = {"connection": "chat", "each": true}

COPY (
    SELECT 'The report of ' || {{ run_date }} || ' is ready: ' || count(*) || ' orders' AS text
    FROM {{ orders }}
) TO {{ chat }};
