outbox_testkit::store_conformance!(async { outbox_testkit::MemoryStore::new() });
