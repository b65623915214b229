-- Which rows of history have been kept long enough.

-- name: read_clock
SELECT {now};

-- The rest are conditions on row o, for cleanup.sql.

-- name: is_expired
{micros(o.settled_at)} < {cutoff}

-- name: is_expired_unless_discarded_lately
-- For a retention of zero, under which discarded events are still kept for a week.
{micros(o.settled_at)} < {cutoff} AND (o.state <> 'discarded' OR {micros(o.settled_at)} < {discarded_cutoff})

-- name: is_recent
{micros(o.settled_at)} >= {cutoff}
