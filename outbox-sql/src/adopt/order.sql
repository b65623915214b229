-- The order in which the old table's rows were written, and whether the table proves it.
-- bridge.sql lists the placeholders.

-- name: tie_breaker
-- It follows the order column, or stands alone if there is none.
{column.id} {direction}

-- name: tie_breaker (postgres)
-- The order of transactions, and of rows within one.
-age(xmin) {direction}, cmin::text::bigint {direction}, ctid {direction}

-- name: sortable_time
{value}

-- name: sortable_time (sqlite)
-- Times come in several formats and offsets, which do not sort as text.
coalesce(julianday({value}, 'auto'), {value})

-- name: problem_with_order
-- Null if the row's place among those of its aggregate is sure.
CASE WHEN {is_contradicted} THEN 'contradicted' WHEN {is_unknown} THEN 'unknown' END

-- name: same_aggregate
PARTITION BY {event.aggregate_type}, {event.aggregate_id}

-- name: is_older_than_the_row_before
-- Writers that take ids in blocks, as Hibernate's do, write 1, 51, 2, 52.
{time} < lag({time}) OVER ({same_aggregate}, {time} IS NULL ORDER BY {order}, {time})

-- name: order_is_null_or_tied
{order} IS NULL AND count(*) OVER ({same_aggregate}) > 1 OR {cannot_break_tie({same_aggregate}, {order})}

-- name: cannot_order_without_a_column
{cannot_break_tie({same_aggregate})}

-- name: cannot_break_tie
-- Whether the database cannot order the rows of a window that no column tells apart.
count(*) OVER ({argument}) > 1

-- name: cannot_break_tie (postgres)
-- Transactions that overlap may commit in either order, and connections fill different pages, so
-- the two orders are believed only if they agree. An update, such as counting an attempt, moves a
-- row to the end of both.
min(xmin::text) OVER ({argument}) <> max(xmin::text) OVER ({argument})
AND (row_number() OVER ({argument} ORDER BY -age(xmin), cmin::text::bigint, ctid)
     <> row_number() OVER ({argument} ORDER BY ctid)
     OR pg_stat_get_tuples_updated(tableoid) > 0)
