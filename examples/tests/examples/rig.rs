//! The testkit's rig on each real database. The testkit itself knows no driver.

use outbox::Event;
use outbox::ports::{Outcome, Outgoing};

/// An order's id, and which of its payments this is.
#[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
struct Paid(i64, i64);

impl Event for Paid {
    const TYPE: &str = "order.paid";
    const AGGREGATE: &str = "order";

    fn aggregate_id(&self) -> String {
        self.0.to_string()
    }
}

const EVENTS: [Paid; 3] = [Paid(1, 1), Paid(1, 2), Paid(2, 1)];

fn reject_the_first(sent: &Outgoing) -> Option<Outcome> {
    (sent.body() == b"[1,1]").then(|| Outcome::Rejected { permanent: false, why: "no".into() })
}

macro_rules! suite {
    ($module:ident, $dialect:ident, $database:ty) => {
        mod $module {
            use anyhow::Result;
            use outbox::inbox::SqlInbox;
            use outbox::sql::Configure;
            use outbox::{Consumer, Dialect, Inbox, Key, Outbox, SqlStore};
            use outbox_testkit::{Crash, Rig};

            use super::{EVENTS, Paid};
            use crate::database::Database;

            type Pool = sqlx::Pool<$database>;
            type Billing = Consumer<SqlInbox<<$database as sqlx::Database>::Connection>>;

            const EFFECT: &str = "UPDATE effects SET n = n + 1";

            /// Two lanes, with `EVENTS` pending.
            async fn set_up() -> Result<(Database, Pool, Rig<SqlStore>)> {
                let database = Database::create(Dialect::$dialect).await;
                database.run("CREATE TABLE effects (n BIGINT)").await;
                database.run("INSERT INTO effects VALUES (0)").await;
                let pool = Pool::connect(&database.url).await?;
                let store = Outbox::default().store(pool.clone());
                let missing = Rig::new(store.clone()).await.unwrap_err().to_string();
                assert!(missing.contains("migrate"), "{missing}");
                store.migrate().await?;
                store.configure(&Configure { lanes: Some(2), ..Configure::default() }).await?;
                Inbox::named("billing").migrate(pool.clone()).await?;
                let mut tx = pool.begin().await?;
                Outbox::default().enqueue_all(&mut tx, EVENTS).await?;
                tx.commit().await?;
                Ok((database, pool, Rig::new(store).await?))
            }

            fn billing(pool: &Pool) -> Billing {
                Consumer::new(Inbox::named("billing").store(pool.clone())).on_fn(|cx, _: Paid| {
                    Box::pin(async move {
                        sqlx::query(EFFECT).execute(cx.conn()).await?;
                        Ok(())
                    })
                })
            }

            async fn effects(pool: &Pool) -> Result<i64> {
                Ok(sqlx::query_scalar("SELECT n FROM effects").fetch_one(pool).await?)
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn each_crash_point_leaves_what_it_names_and_every_effect_happens_once()
            -> Result<()> {
                let (_database, pool, mut rig) = set_up().await?;
                rig.relay_until_crash(Crash::BeforePublish).await?;
                assert_eq!(rig.broker().messages(), []);
                rig.relay_until_crash(Crash::AfterPublishBeforeSettle).await?;
                let repeats = rig.broker().messages().len();
                assert_ne!(repeats, 0);
                assert_eq!(rig.pending::<Paid>().await?, EVENTS);
                assert_eq!(rig.drain().await?, 3);
                assert_eq!(rig.pending::<Paid>().await?, []);
                assert_eq!(rig.delivered::<Paid>()?.len(), 3);

                let billing = billing(&pool);
                rig.deliver_until_crash(&billing, Crash::BeforeCommit).await?;
                assert_eq!(effects(&pool).await?, 0);
                rig.deliver_until_crash(&billing, Crash::AfterCommitBeforeAck).await?;
                assert_eq!(effects(&pool).await?, 1);
                let seen = rig.deliver_to(&billing).await?;
                assert_eq!((seen.handled, seen.duplicates), (2, 1 + repeats));
                assert_eq!(rig.redeliver_to(&billing).await?.duplicates, 3 + repeats);
                assert_eq!(effects(&pool).await?, 3);

                let unfired = rig.deliver_until_crash(&billing, Crash::BeforeCommit).await;
                assert!(unfired.unwrap_err().to_string().contains("never fired"));
                Ok(())
            }

            #[tokio::test(flavor = "multi_thread")]
            async fn retries_do_not_wait_and_redelivery_exposes_a_missing_guard() -> Result<()> {
                let (_database, pool, mut rig) = set_up().await?;
                rig.broker().decide_with(super::reject_the_first);
                assert_eq!(rig.drain().await?, 1);
                assert_eq!(rig.dead()[0].setback.failures.rejections, 10);
                rig.broker().decide_with(|_| None);
                Outbox::default().store(pool.clone()).retry(&rig.dead()[0].id).await?;
                assert_eq!(rig.pending::<Paid>().await?, EVENTS[..1]);
                assert_eq!(rig.drain().await?, 2);

                for (is_guarded, expected) in [(true, 3), (true, 3), (false, 6), (false, 9)] {
                    rig.redeliver_with(async |message| {
                        let key = Key::of(&message)?;
                        let mut tx = pool.begin().await?;
                        if !is_guarded || Inbox::named("own").claim(&mut tx, key).await? {
                            sqlx::query(EFFECT).execute(&mut *tx).await?;
                        }
                        anyhow::Ok(tx.commit().await?)
                    })
                    .await?;
                    assert_eq!(effects(&pool).await?, expected);
                }
                Ok(())
            }
        }
    };
}

suite!(postgres, Postgres, sqlx::Postgres);
suite!(mysql, MySql, sqlx::MySql);
suite!(sqlite, Sqlite, sqlx::Sqlite);
