//! The outbox's schema, statements and store logic, free of any database driver.
