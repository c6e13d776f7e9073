package main

import (
	"context"
	"flag"
	"log"
	"net/http"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
)

const settle = 200 * time.Millisecond

// syncProbe follows the life of a cache: its first list, a stream of updates, a relist.
func syncProbe(args []string) figures {
	flags := flag.NewFlagSet("sync", flag.ExitOnError)
	strip := flags.Bool("strip", false, "drop managedFields")
	updates := flags.Int64("updates", 0, "then ask a replay server for this many updates")
	relist := flags.Bool("relist", false, "then make the watch expire")
	check(flags.Parse(args[1:]))

	config, transport := loadConfig(), &expiring{}
	config.Wrap(func(next http.RoundTripper) http.RoundTripper {
		transport.next = next
		return transport
	})
	informer := informerFor(config, args[0])
	if *strip {
		check(informer.SetTransform(stripManagedFields))
	}
	var updated atomic.Int64
	subscriber := must(informer.AddEventHandler(cache.ResourceEventHandlerFuncs{
		UpdateFunc: func(any, any) { updated.Add(1) },
	}))
	before := memory("VmRSS")

	out, elapsed := figures{}, stopwatch()
	go informer.RunWithContext(context.Background())
	<-informer.HasSyncedChecker().Done()
	out["wall"], out["cpu"] = elapsed()
	<-subscriber.HasSyncedChecker().Done()
	out["delivered_wall"], out["delivered_cpu"] = elapsed()
	time.Sleep(settle)
	out["objects"], out["peak"] = float64(len(informer.GetStore().ListKeys())), memory("VmHWM")
	out["steady"] = steadyMemory()
	out["grown"] = out["steady"] - before

	if *updates > 0 {
		out["update_rate"], out["update_cpu"] = timeUpdates(config, *updates, func(pass int64) bool {
			return updated.Load() >= pass**updates
		})
		out["update_peak"] = memory("VmHWM")
	}
	if *relist {
		key := informer.GetStore().ListKeys()[0]
		stored := func() any {
			object, _, _ := informer.GetStore().GetByKey(key)
			return object
		}
		old := stored()
		resetPeak()
		transport.expire()
		await(func() bool { return stored() != old })
		time.Sleep(settle)
		out["relist_peak"] = memory("VmHWM")
	}
	return out
}

func informerFor(config *rest.Config, set string) cache.SharedIndexInformer {
	switch set {
	case "pods":
		return typedInformer(restClient(config, corev1.SchemeGroupVersion), set, "", &corev1.Pod{})
	case "secrets":
		return typedInformer(restClient(config, corev1.SchemeGroupVersion), set, "", &corev1.Secret{})
	case "widgets":
		return typedInformer(restClient(config, widgetVersion), set, "", &Widget{})
	case "metadata":
		return metadataInformer(config, "pods", "")
	}
	log.Fatalf("there is no data set %q", set)
	return nil
}
