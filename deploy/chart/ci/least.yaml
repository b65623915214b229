image: { repository: registry.example.com/outbox }
secret: shop-outbox
