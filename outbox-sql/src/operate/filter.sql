-- The conditions on row o that an operator's filters are made of. Other statements get them as
-- {filter}: 1 = 1, and then one for each option that was given, joined by AND.
-- A user's text arrives spelled in hex, so nothing in it can be read as SQL.

-- name: event_id_is_among
o.event_id IN ({texts})

-- name: column_equals
o.{column} = {text}

-- name: created_since
{micros(o.created_at)} >= {time}

-- name: created_before
{micros(o.created_at)} < {time}

-- name: state_is
o.state = '{state}'

-- name: last_error_contains
instr(o.last_error, {text}) > 0

-- name: last_error_contains (postgres)
strpos(o.last_error, {text}) > 0
