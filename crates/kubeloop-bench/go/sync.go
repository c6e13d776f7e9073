package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"net/http"
	"os"
	"runtime/debug"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/metadata"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/clientcmd"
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
	source, example := listWatch(config, args[0])
	informer := cache.NewSharedIndexInformer(source, example, 0, nil)
	if *strip {
		check(informer.SetTransform(func(object any) (any, error) {
			object.(metav1.Object).SetManagedFields(nil)
			return object, nil
		}))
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
	// The second collection empties the sync.Pools.
	debug.FreeOSMemory()
	debug.FreeOSMemory()
	out["steady"] = memory("VmRSS")
	out["grown"] = out["steady"] - before

	if *updates > 0 {
		elapsed := stopwatch()
		check(must(http.Get(fmt.Sprintf("%s/updates/%d", config.Host, *updates))).Body.Close())
		await(func() bool { return updated.Load() >= *updates })
		wall, cpu := elapsed()
		out["update_rate"], out["update_cpu"] = float64(*updates)/wall, cpu/float64(*updates)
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

func loadConfig() *rest.Config {
	path := os.Getenv("KUBECONFIG")
	if path == "" {
		log.Fatal("set KUBECONFIG")
	}
	config := must(clientcmd.BuildConfigFromFlags("", path))
	// Over loopback, client-go is faster without gzip and without HTTP/2.
	config.DisableCompression = true
	config.NextProtos = []string{"http/1.1"}
	return config
}

func listWatch(config *rest.Config, set string) (*cache.ListWatch, runtime.Object) {
	scheme := runtime.NewScheme()
	check(corev1.AddToScheme(scheme))
	scheme.AddKnownTypes(widgetVersion, &Widget{})
	metav1.AddToGroupVersion(scheme, widgetVersion)
	typed := func(root string, version schema.GroupVersion, contentType string) *cache.ListWatch {
		config.APIPath, config.GroupVersion, config.ContentType = root, &version, contentType
		config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		return cache.NewListWatchFromClient(must(rest.RESTClientFor(config)), set, "", fields.Everything())
	}

	switch set {
	case "pods":
		return typed("/api", corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf), &corev1.Pod{}
	case "secrets":
		return typed("/api", corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf), &corev1.Secret{}
	case "widgets":
		return typed("/apis", widgetVersion, runtime.ContentTypeJSON), &Widget{}
	case "metadata":
		pods := must(metadata.NewForConfig(config)).Resource(corev1.SchemeGroupVersion.WithResource("pods"))
		list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			return pods.List(ctx, options)
		}
		return &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: pods.Watch}, &metav1.PartialObjectMetadata{}
	}
	log.Fatalf("there is no data set %q", set)
	return nil, nil
}
