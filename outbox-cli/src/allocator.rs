//! The memory allocator, which serves librdkafka too.

/// An event's memory is taken on one thread and freed on another, which costs the system's
/// allocator a third of the relay's time.
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

/// jemalloc reads its options from this C string. With an arena for each thread, as by default,
/// each worker would keep a window's worth of freed memory.
#[expect(unsafe_code, reason = "jemalloc declares this symbol for programs to define")]
#[unsafe(export_name = "malloc_conf")]
static OPTIONS: &[u8; 10] = b"narenas:1\0";
