# shellcheck shell=bash disable=SC2154 # The variables come from scripts/servers.

kafka_version=4.1.0
kafka_pom=$scripts/servers.d/kafka.pom.xml
kafka_jars=$cache/kafka-$kafka_version-$(digest "$kafka_pom")
kafka_java=(java -cp "$kafka_jars/*" -Xmx768m -Djava.net.preferIPv4Stack=true
  -Dorg.slf4j.simpleLogger.showDateTime=true
  -Dorg.slf4j.simpleLogger.dateTimeFormat=HH:mm:ss.SSS
  -Dorg.slf4j.simpleLogger.defaultLogLevel=warn
  -Dorg.slf4j.simpleLogger.log.kafka.server.KafkaRaftServer=info)

kafka_install() {
  local java_version
  # A JDK, so that tests can run Java clients straight from source.
  have javac || apt_install default-jdk-headless
  java_version=$(java -version 2>&1 | sed -n 's/.* version "\([0-9]*\).*/\1/p')
  ((java_version >= 17)) || die "Kafka needs Java 17 or later first on PATH, not $java_version"

  install_jars "$kafka_jars" "$kafka_pom" "kafka.version=$kafka_version"
}

kafka_start() {
  local port=${ports[0]} tls_port=${ports[1]} sasl_port=${ports[2]} controller_port=${ports[3]}
  local clients=PLAINTEXT://127.0.0.1:$port,SSL://127.0.0.1:$tls_port,SASL_SSL://127.0.0.1:$sasl_port
  local token_port=${ports[4]}
  clients+=,TOKEN://127.0.0.1:$token_port
  local security=org.apache.kafka.common.security secret=outbox-secret
  local java=("${kafka_java[@]}")

  cat "$tls/server.key" "$tls/server.pem" >keystore.pem
  cat >server.properties <<END
process.roles=broker,controller
node.id=1
log.dirs=$dir/data
controller.quorum.voters=1@127.0.0.1:$controller_port
controller.listener.names=CONTROLLER
listeners=$clients,CONTROLLER://127.0.0.1:$controller_port
advertised.listeners=$clients
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_SSL:SASL_SSL,TOKEN:SASL_SSL,CONTROLLER:PLAINTEXT
inter.broker.listener.name=PLAINTEXT

auto.create.topics.enable=false
group.initial.rebalance.delay.ms=0
group.min.session.timeout.ms=500
offsets.topic.num.partitions=2
offsets.topic.replication.factor=1
transaction.state.log.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
log.cleaner.dedupe.buffer.size=8388608
# A busy machine must not get the only broker fenced.
broker.session.timeout.ms=60000

ssl.keystore.type=PEM
ssl.keystore.location=$dir/keystore.pem
ssl.truststore.type=PEM
ssl.truststore.location=$tls/ca.pem
listener.name.ssl.ssl.client.auth=required

sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
listener.name.sasl_ssl.plain.sasl.jaas.config=$security.plain.PlainLoginModule required user_outbox="$secret";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$security.scram.ScramLoginModule required;
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=$security.scram.ScramLoginModule required;

# It takes any unsigned JWT that has not expired, and ends a session when its token does.
listener.name.token.sasl.enabled.mechanisms=OAUTHBEARER
listener.name.token.oauthbearer.sasl.jaas.config=$security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="server";
listener.name.token.oauthbearer.connections.max.reauth.ms=3600000
END

  "${java[@]}" -XX:TieredStopAtLevel=1 kafka.tools.StorageTool format -c server.properties \
    --cluster-id outbox-test-cluster-0A \
    --add-scram "SCRAM-SHA-256=[name=outbox,password=$secret]" \
    --add-scram "SCRAM-SHA-512=[name=outbox,password=$secret]"
  spawn KILL "${java[@]}" kafka.Kafka server.properties
  await logged 'Kafka Server started'

  publish TEST_KAFKA_URL "kafka://127.0.0.1:$port"
  publish TEST_KAFKA_TLS_URL "kafka://127.0.0.1:$tls_port"
  publish TEST_KAFKA_SASL_URL "kafka://127.0.0.1:$sasl_port"
  publish TEST_KAFKA_TOKEN_URL "kafka://127.0.0.1:$token_port"
  publish TEST_KAFKA_CLASSPATH "$kafka_jars/*"
}
