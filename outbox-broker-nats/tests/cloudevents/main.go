// Prints a stream's first message as the official CloudEvents SDK reads it.
//
// Usage: go run . URL STREAM
package main

import (
	"context"
	"encoding/json"
	"log"
	"os"
	"time"

	cenats "github.com/cloudevents/sdk-go/protocol/nats_jetstream/v2"
	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/nats-io/nats.go"
)

func main() {
	connection, err := nats.Connect(os.Args[1], nats.Timeout(time.Minute))
	check(err)
	defer connection.Close()
	jetstream, err := connection.JetStream(nats.MaxWait(time.Minute))
	check(err)
	stored, err := jetstream.GetMsg(os.Args[2], 1)
	check(err)

	message := cenats.NewMessage(&nats.Msg{Header: stored.Header, Data: stored.Data})
	event, err := binding.ToEvent(context.Background(), message)
	check(err)
	check(event.Validate())
	check(json.NewEncoder(os.Stdout).Encode(event))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
