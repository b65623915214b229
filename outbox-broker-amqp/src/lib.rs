//! RabbitMQ (AMQP 0-9-1) for the outbox.
