#include "trace/model/serving.h"

#include <gtest/gtest.h>

namespace tracerd::model {
namespace {

TEST(ServingTest, IdsInAPathMakeNoNewRoute) {
  EXPECT_EQ(RouteOfPath("/users/17/orders/9", ""), "/users/{id}/orders/{id}");
  EXPECT_EQ(RouteOfPath("/jobs/0f8fad5b-d9cb-469f-a165-70867728950e", ""), "/jobs/{id}");
  EXPECT_EQ(RouteOfPath("/people/someone@example.org/", ""), "/people/{id}/");
  EXPECT_EQ(RouteOfPath("/v1/models/gpt2", ""), "/v1/models/gpt2");
  EXPECT_EQ(RouteOfPath("/", ""), "/");
}

TEST(ServingTest, AFrameworksPatternKeepsThePrefixOfItsRouter) {
  EXPECT_EQ(RouteOfPath("/users/first", "/users/{name}"), "/users/{name}");
  EXPECT_EQ(RouteOfPath("/api/7/users/first", "/users/{name}"), "/api/{id}/users/{name}");
  EXPECT_EQ(RouteOfPath("/files/a/b/c", "/files/{rest:path}"), "/files/{rest:path}");
}

TEST(ServingTest, IdsInASpansNameMakeNoNewFamily) {
  EXPECT_EQ(RequestFamily("request 17"), "request N");
  EXPECT_EQ(RequestFamily("job-0f8fad5b-d9cb-469f-a165-70867728950e"), "job-N");
  EXPECT_EQ(RequestFamily("add face"), "add face");
}

}  // namespace
}  // namespace tracerd::model
