package main

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"os"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	eventsv1 "k8s.io/api/events/v1"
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

func loadConfig() *rest.Config {
	path := os.Getenv("KUBECONFIG")
	if path == "" {
		log.Fatal("set KUBECONFIG")
	}
	config := must(clientcmd.BuildConfigFromFlags("", path))
	// Over loopback, client-go is faster without gzip and without HTTP/2.
	config.DisableCompression = true
	config.NextProtos = []string{"http/1.1"}
	config.QPS = -1
	return config
}

// restClient is what a generated client wraps. A whole clientset would link every API group.
func restClient(shared *rest.Config, version schema.GroupVersion) *rest.RESTClient {
	scheme := runtime.NewScheme()
	check(corev1.AddToScheme(scheme))
	check(appsv1.AddToScheme(scheme))
	check(eventsv1.AddToScheme(scheme))
	scheme.AddKnownTypes(widgetVersion, &Widget{})
	scheme.AddKnownTypes(webAppVersion, &WebApp{})
	metav1.AddToGroupVersion(scheme, widgetVersion)
	metav1.AddToGroupVersion(scheme, webAppVersion)

	config := rest.CopyConfig(shared)
	config.APIPath, config.GroupVersion, config.ContentType = "/apis", &version, runtime.ContentTypeProtobuf
	switch version {
	case corev1.SchemeGroupVersion:
		config.APIPath = "/api"
	case widgetVersion, webAppVersion:
		config.ContentType = runtime.ContentTypeJSON
	}
	config.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
	return must(rest.RESTClientFor(config))
}

// typedInformer watches every namespace if it is given none.
func typedInformer(client *rest.RESTClient, resource, namespace string, example runtime.Object) cache.SharedIndexInformer {
	source := cache.NewListWatchFromClient(client, resource, namespace, fields.Everything())
	return cache.NewSharedIndexInformer(source, example, 0, cache.Indexers{})
}

// metadataInformer is for a resource of the core group.
func metadataInformer(config *rest.Config, resource, namespace string) cache.SharedIndexInformer {
	client := must(metadata.NewForConfig(config)).Resource(corev1.SchemeGroupVersion.WithResource(resource)).Namespace(namespace)
	list := func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		return client.List(ctx, options)
	}
	source := &cache.ListWatch{ListWithContextFunc: list, WatchFuncWithContext: client.Watch}
	return cache.NewSharedIndexInformer(source, &metav1.PartialObjectMetadata{}, 0, nil)
}

func stripManagedFields(object any) (any, error) {
	object.(metav1.Object).SetManagedFields(nil)
	return object, nil
}

// timeUpdates makes a replay server send count modifications twice, and returns the rate and the CPU
// time for each in the second pass. The first lets the heap grow to its size on a steady watch.
func timeUpdates(config *rest.Config, count int64, hasEnded func(pass int64) bool) (float64, float64) {
	var wall, cpu float64
	for pass := int64(1); pass <= 2; pass++ {
		elapsed := stopwatch()
		check(must(http.Get(fmt.Sprintf("%s/updates/%d", config.Host, count))).Body.Close())
		await(func() bool { return hasEnded(pass) })
		wall, cpu = elapsed()
	}
	return float64(count) / wall, cpu / float64(count)
}
