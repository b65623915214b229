//! URLs in the forms that providers and frameworks print. They are only read, never connected to.

use outbox_url::DatabaseUrl;

use crate::fixture::server;

/// `USER:PASSWORD@HOSTS/DATABASE MODE`, and what else is set. `CA` in `url` is a real file.
fn meaning(url: &str) -> String {
    let url = url.replace("=CA", &format!("={}/ca.pem", server("TEST_TLS_DIR")));
    let (login, hosts, database, tls, more) = match url.parse() {
        Ok(DatabaseUrl::Postgres(url)) => (
            format!("{}:{}", url.user, url.password(&url.hosts[0])),
            url.hosts.clone(),
            url.database.clone(),
            url.tls(&url.hosts[0]),
            url.options(),
        ),
        Ok(DatabaseUrl::MySql(url)) => (
            format!("{}:{}", url.user, url.password.unwrap_or_default()),
            vec![url.host],
            url.database.unwrap_or_default(),
            url.tls,
            String::new(),
        ),
        Ok(DatabaseUrl::Sqlite(url)) => return url.file.display().to_string(),
        Err(error) => return error.to_string(),
    };
    let hosts = Vec::from_iter(hosts.iter().map(|it| format!("{}:{}", it.name, it.port))).join(",");
    let authority = if tls.authority.is_some() { "(CA)" } else { "" };
    format!("{login}@{hosts}/{database} {:?}{authority} {more}", tls.mode).trim().into()
}

/// Each line of `table` is `URL => MEANING`.
fn cases(table: &str) -> impl Iterator<Item = (&str, &str)> {
    table.trim().lines().map(|line| line.trim().split_once(" => ").unwrap())
}

#[test]
fn urls_mean_what_they_mean_to_their_own_clients() {
    let table = r#"
        postgresql://u:p@h/d?sslmode=require&channel_binding=require => u:p@h:5432/d VerifyFull
        postgresql://u:p@h/d?sslmode=require&options=endpoint%3Dep-1 => u:p@h:5432/d Require endpoint=ep-1
        postgres://u.ref:p@h:6543/d?sslmode=require&supa=base-pooler.x => u.ref:p@h:6543/d Require
        postgres://u:p@h/d?sslmode=verify-full&sslrootcert=CA => u:p@h:5432/d VerifyFull(CA)
        postgres://u@server:p@h/d?ssl=true => u@server:p@h:5432/d Require
        postgres://u:p@h/d?sslmode=no-verify => u:p@h:5432/d Require
        postgres://u:p@h/d?sslmode=disable&sslmode=require => u:p@h:5432/d Require
        postgres://u:p@h/d?sslmode=disable&sslrootcert=missing => u:p@h:5432/d Disable
        postgresql://u:p@h/d?schema=Billing&connection_limit=5&pool_timeout=2 => u:p@h:5432/d Prefer -c search_path="Billing"
        postgresql://u:p@h/d?sslaccept=strict&sslcert=CA => u:p@h:5432/d VerifyFull(CA)
        jdbc:postgresql://h/d?user=u@server&password=a+b&ssl=true&ApplicationName=x => u@server:a+b@h:5432/d VerifyFull
        postgresql+psycopg://u:p@/d?host=/run/postgresql => u:p@/run/postgresql:5432/d Disable
        postgresql://u:p@a:1,[::1],b:3/d?target_session_attrs=primary => u:p@a:1,::1:5432,b:3/d Prefer
        postgresql://u:p@/?host=a,b&port=7 => u:p@a:7,b:7/u Prefer
        postgres://u:p@h/d?pool=5&encoding=unicode&schema_search_path=a,%20b => u:p@h:5432/d Prefer -c search_path=a,\ b
        postgres://u:p@h/d?pool_max_conns=10&options[work_mem]=1MB => u:p@h:5432/d Prefer -c work_mem=1MB
        mysql://u:p@h:25060/d?ssl-mode=REQUIRED => u:p@h:25060/d Require
        mysql://u:p@h/d?ssl={"rejectUnauthorized":true} => u:p@h:3306/d VerifyFull
        mysql://u:p@tcp(h:3307)/d?tls=true&interpolateParams=true&parseTime=True&loc=Local => u:p@h:3307/d VerifyFull
        jdbc:mysql://h/d?user=u&password=p&sslMode=VERIFY_IDENTITY&serverTimezone=UTC => u:p@h:3306/d VerifyFull
        jdbc:mariadb://h/d?user=u&useSSL=false&allowPublicKeyRetrieval=true => u:@h:3306/d Disable
        mysql+pymysql://u:p@h/d?charset=utf8mb4&ssl_ca=CA&ssl_verify_identity=True => u:p@h:3306/d VerifyFull(CA)
        mysql+mysqldb://u:p@/d?unix_socket=/run/mysql.sock => u:p@/run/mysql.sock:3306/d Prefer
        mysql2://u:p@h/d?reconnect=true&encoding=utf8&sslca=CA => u:p@h:3306/d VerifyCa(CA)
        sqlite3:db/my%20shop.sqlite3?timeout=5000&pool=5 => db/my shop.sqlite3
        sqlite:///var/shop.db?cache=shared&_busy_timeout=5000&_journal_mode=WAL => /var/shop.db"#;
    for (url, expected) in cases(table) {
        assert_eq!(meaning(url), expected, "{url}");
    }
}

#[test]
fn what_cannot_be_honoured_is_refused_by_name() {
    let table = "
        postgres://u@h/d?sslcrl=CA => sslcrl is not supported
        postgres://u@h/d?require_auth=scram-sha-256 => require_auth is not supported
        postgres://u@h/d?service=shop => service is not supported
        postgres://u@h/d?gssencmode=require => value of gssencmode
        postgres://u@h/d?ssl_min_protocol_version=TLSv1.3 => value of ssl_min_protocol_version
        postgres://u@h/d?target_session_attrs=standby => value of target_session_attrs
        postgres://u@h/d?sslmode= => value of sslmode
        postgres://u@h/d?sslmode=disable&sslMode=verify-full => sslmode and sslMode disagree
        postgres://u@h/d?sslmode=disable&channel_binding=require => channel_binding=require needs TLS
        postgres://u@h/d?sslmode=require&sslrootcert=system => too weak
        postgres://u@h/d?sslcert=CA => needs both sslcert and sslkey
        postgres://u@h/d?sslmode=require?schema=billing => value of sslmode
        postgres://u@h/d?schema=a&amp;sslmode=require => not NAME=VALUE
        postgres://u@h/d?schema=a%27b => its schema
        postgres://u@/d?host=a,b&port=1,2,3 => differ in length
        postgres://u@/d?host=a:1&host=b:2 => its host
        mysql://u@h/d?useSSL=false&sslMode=VERIFY_CA => useSSL turns TLS off, but sslMode needs it
        mysql://u@h/d?tls=custom => value of tls
        mysql://u@h/d?sslidentity=client.p12 => sslidentity is not supported
        mysql://u@h/d?schema=billing => schema is not supported
        mysql://u@a,b/d => several MySQL hosts
        sqlite://shop.db?nolock=1 => nolock is not supported
        sqlite://shop.db?vfs=unix-none => vfs is not supported
        sqlite://file:shop.db%3Fnolock=1 => two schemes";
    for (url, expected) in cases(table) {
        assert!(meaning(url).contains(expected), "{url}: {}", meaning(url));
    }
}
