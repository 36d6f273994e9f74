// The Azure SDK for Go lists and grows a scale set through the proxy, over HTTP/2.
// It finds the proxy as the cluster autoscaler does: by ARM_CLOUD and an environment file.
package main

import (
	"context"
	"log"
	"net/http"
	"os"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/services/compute/mgmt/2022-08-01/compute"
	"github.com/Azure/go-autorest/autorest"
	"github.com/Azure/go-autorest/autorest/azure"
)

const pool = "pool0"

var (
	ctx   = context.Background()
	group = os.Getenv("GROUP")
	hits  = 0
)

type staticToken string

func (token staticToken) OAuthToken() string { return string(token) }

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func expect[T comparable](what string, found, wanted T) {
	if found != wanted {
		log.Fatalf("%s: expected %v, found %v", what, wanted, found)
	}
}

// watch checks every answer that the SDK's own transport gets, polls included.
func watch(client *autorest.Client) {
	transport := autorest.CreateSender()
	client.Authorizer = autorest.NewBearerAuthorizer(staticToken(os.Getenv("TOKEN")))
	client.Sender = autorest.SenderFunc(func(request *http.Request) (*http.Response, error) {
		response := must(transport.Do(request))
		status := response.Header.Get("Cache-Status")
		expect("protocol", response.Proto, "HTTP/2.0")
		expect("answered by the proxy", strings.HasPrefix(status, "armcache;"), true)
		if strings.HasPrefix(status, "armcache; hit") {
			hits++
		}
		return response, nil
	})
}

func count(vms compute.VirtualMachineScaleSetVMsClient) (found int64) {
	list := must(vms.ListComplete(ctx, group, pool, "", "", "instanceView"))
	for ; list.NotDone(); must(0, list.NextWithContext(ctx)) {
		found++
	}
	return found
}

func main() {
	endpoint := must(azure.EnvironmentFromName(os.Getenv("ARM_CLOUD"))).ResourceManagerEndpoint
	expect("endpoint on loopback", strings.HasPrefix(endpoint, "https://127.0.0.1:"), true)
	sets := compute.NewVirtualMachineScaleSetsClientWithBaseURI(endpoint, os.Getenv("SUBSCRIPTION"))
	vms := compute.NewVirtualMachineScaleSetVMsClientWithBaseURI(endpoint, os.Getenv("SUBSCRIPTION"))
	watch(&sets.Client)
	watch(&vms.Client)
	capacity := func() int64 { return *must(sets.List(ctx, group)).Values()[0].Sku.Capacity }

	nodes := must(strconv.ParseInt(os.Getenv("NODES"), 10, 64))
	for round := 0; round < 2; round++ {
		expect("capacity", capacity(), nodes)
		expect("instances", count(vms), nodes)
	}
	expect("hits", hits, 2)

	nodes += 2
	change := compute.VirtualMachineScaleSetUpdate{Sku: &compute.Sku{Capacity: &nodes}}
	update := must(sets.Update(ctx, group, pool, change))
	must(0, update.WaitForCompletionRef(ctx, sets.Client))
	expect("state after the update", *must(update.Result(sets)).ProvisioningState, "Succeeded")
	expect("capacity after the update", capacity(), nodes)
	expect("instances after the update", count(vms), nodes)
}
