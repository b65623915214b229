#[path = "../../../outbox-broker-kafka/src/url.rs"]
mod kafka_url;

use url::Url;

use self::kafka_url::servers;
use crate::Parser;
use crate::support::{accepted, check_secrecy};

/// Each server of an accepted URL has a host and a port, as the `url` crate reads them too.
pub const URL: Parser = Parser {
    examples: &["kafka://localhost", " KAFKA://a:1, kafka://b.c:9093/,", "kafka://[::1]:9,[::2]"],
    property: |input| {
        check_secrecy("kafka", input, servers);
        let Some(list) = accepted(servers(input)) else { return };
        assert_eq!(servers(&format!("kafka://{list}")).as_ref(), Ok(&list));
        for server in list.split(',') {
            let url = Url::parse(&format!("kafka://{server}")).unwrap();
            assert!(url.has_host() && url.port() > Some(0) && url.path().is_empty(), "{url}");
            assert!(input.contains(server.rsplit_once(':').unwrap().0));
        }
    },
};
