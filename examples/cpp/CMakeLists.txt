cmake_minimum_required(VERSION 3.16)
project(reviews LANGUAGES CXX)

find_package(millrace 0.1 REQUIRED)
add_executable(reviews reviews.cpp)
target_link_libraries(reviews PRIVATE millrace::millrace)
