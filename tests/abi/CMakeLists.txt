# It sees the frozen header alone, as a program that was built long ago did.
add_executable(abi_client client.c client_decoder.c client_elementwise.c client_weights.c frame.c)
target_include_directories(abi_client PRIVATE baseline)
target_link_libraries(abi_client PRIVATE $<LINK_ONLY:tilewright> m)
if(TW_SANITIZE)
  set_target_properties(abi_client PROPERTIES LINKER_LANGUAGE CXX) # For the sanitizers' C++ runtime.
endif()
add_dependencies(abi_client tw_plugin_cpu)
add_test(NAME abi.client COMMAND abi_client)
